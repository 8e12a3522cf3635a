#include "supervisor/input/rank_journal.h"

#include <algorithm>

#include "supervisor/input/journal.h"

namespace dpcheck {
namespace journal {
namespace {

#include "schema_conversions.inc"

}  // namespace
}  // namespace journal

RankJournal read_journal(const std::filesystem::path& file) {
  RankJournal journal;
  journal::read_lines(file, [&](const nlohmann::json& line) { journal::add_entry(line, journal); });
  return journal;
}

std::string to_json(const RunSettings& settings) { return journal::text_of(journal::json_of(settings)); }

bool agree_on(const RunSettings& one, const RunSettings& other, const std::vector<std::string>& fields) {
  const nlohmann::json ones = journal::json_of(one);
  const nlohmann::json others = journal::json_of(other);
  return std::ranges::all_of(fields, [&](const std::string& name) { return ones.at(name) == others.at(name); });
}

}  // namespace dpcheck
