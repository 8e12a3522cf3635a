#include "supervisor/input/journal.h"

#include <fstream>

#include "protocol/request.h"

namespace dpcheck {

void read_journal(const std::filesystem::path& file, const std::function<void(const nlohmann::json&)>& take) {
  std::ifstream journal(file);
  for (std::string line; std::getline(journal, line);) {
    if (journal.eof()) break;  // the process was ended in the middle of a line
    try {
      take(nlohmann::json::parse(line));
    } catch (const nlohmann::json::exception& error) {
      throw CannotCheck(std::string("the script's journal is damaged: ") + error.what());
    }
  }
}

Location location_in(const nlohmann::json& site) {
  return site.is_null() ? Location() : Location{site.at(0), site.at(1), site.at(2), site.at(3)};
}

}  // namespace dpcheck
