// The models whose calls a script's first run has copied. src/python/dpcheck/_capture writes them.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace dpcheck {

struct CapturedModel {
  std::string id;
  std::string name;
  std::string wrapper;  // "dp", "ddp", or nothing
  std::string entry;
  bool on_gpu = false;
  bool called = false;
  bool trained = false;
  bool raised = false;  // in a call or its backward, even if the script caught it
  std::string error;    // why it could not be captured
};

struct Capture {
  std::vector<CapturedModel> models;
  std::set<std::string> unseen;
};

// Throws CannotCheck.
Capture read_capture(const std::filesystem::path& folder);

}  // namespace dpcheck
