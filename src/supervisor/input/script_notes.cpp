#include "supervisor/input/script_notes.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "protocol/request.h"

namespace dpcheck {
namespace journal {
namespace {

template <class Value>
void read(const nlohmann::json& field, Value& value) {
  field.get_to(value);
}

void read(const nlohmann::json& site, Location& place) {
  if (!site.is_null()) place = {site.at(0), site.at(1), site.at(2), site.at(3)};
}

#include "schema_conversions.inc"

}  // namespace
}  // namespace journal

RankNotes read_notes(const std::filesystem::path& journal) {
  RankNotes notes;
  std::ifstream lines(journal);
  for (std::string line; std::getline(lines, line);) {
    if (lines.eof()) break;  // the process was ended in the middle of a line
    try {
      journal::add_note(nlohmann::json::parse(line), notes);
    } catch (const nlohmann::json::exception& error) {
      throw CannotCheck(std::string("the script's journal is damaged: ") + error.what());
    }
  }
  return notes;
}

std::string to_json(const RunSettings& settings) {
  return journal::json_of(settings).dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

bool agree_on(const RunSettings& one, const RunSettings& other, const std::vector<std::string>& fields) {
  const nlohmann::json ones = journal::json_of(one);
  const nlohmann::json others = journal::json_of(other);
  return std::ranges::all_of(fields, [&](const std::string& name) { return ones.at(name) == others.at(name); });
}

}  // namespace dpcheck
