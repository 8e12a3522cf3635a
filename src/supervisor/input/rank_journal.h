// What a process of a script is told, and what it has noted of its run. The types are described in _schema.py.
#pragma once

#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "protocol/repair.h"

namespace dpcheck {

#include "schema_structs.inc"

struct RankJournal : ScriptJournal {
  int rank() const { return met.empty() ? 0 : met.back().rank; }
  int node() const { return met.empty() ? 0 : met.back().node; }
  bool takes_part() const { return !met.empty() || !roots.empty() || !finished.empty(); }
  // Those that were skipped too.
  int all_updates() const { return finished.empty() ? static_cast<int>(updates.size()) : finished.front().update; }
  CourseEntry course() const { return courses.empty() ? CourseEntry{{}, -1} : courses.front(); }
  bool ended_by_itself() const { return !finished.empty() && !finished.front().stopped; }
};

inline int64_t count_weights(const UpdateEntry& update) {
  return std::reduce(update.sizes.begin(), update.sizes.end());
}

// Throws CannotCheck.
RankJournal read_journal(const std::filesystem::path& file);

std::string to_json(const RunSettings& settings);
bool agree_on(const RunSettings& one, const RunSettings& other, const std::vector<std::string>& fields);

}  // namespace dpcheck
