// Reads what Python has noted. Each schema's conversions are included in this namespace.
#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "protocol/request.h"

namespace dpcheck::journal {

template <class Value>
void read(const nlohmann::json& field, Value& value) {
  field.get_to(value);
}

inline void read(const nlohmann::json& site, Location& place) {
  if (!site.is_null()) place = {site.at(0), site.at(1), site.at(2), site.at(3)};
}

// A journal has one JSON object a line. Returns where the next one will begin. Throws CannotCheck.
template <class Add>
std::streamoff read_lines(const std::filesystem::path& file, Add add, std::streamoff from = 0) {
  std::ifstream lines(file);
  lines.seekg(from);
  for (std::string line; std::getline(lines, line) && !lines.eof(); from += std::ssize(line) + 1) {
    try {
      add(nlohmann::json::parse(line));
    } catch (const nlohmann::json::exception& error) {
      throw CannotCheck(std::string("the script's journal is damaged: ") + error.what());
    }
  }
  return from;
}

inline std::string text_of(const nlohmann::json& settings) {
  return settings.dump(-1, ' ', false, nlohmann::json::error_handler_t::ignore);
}

// Makes the folder of a run under `memory` or `watch`. Throws CannotCheck.
inline void write_settings(const std::filesystem::path& folder, const nlohmann::json& settings) {
  std::filesystem::create_directories(folder / "states");
  if (!(std::ofstream(folder / "settings.json") << text_of(settings) << std::flush))
    throw CannotCheck(folder.string() + " cannot be written to");
}

}  // namespace dpcheck::journal
