// The models whose calls a script's first run has copied. src/python/dpcheck/_capture writes them.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "supervisor/input/rank_journal.h"

namespace dpcheck {

struct CapturedModel : ModelEntry {
  bool called = false;
  bool trained = false;
  bool raised = false;
};

struct Capture {
  std::vector<CapturedModel> models;
  std::set<std::string> unseen;
};

// Throws CannotCheck.
Capture read_capture(const std::filesystem::path& folder);

}  // namespace dpcheck
