// Reads what Python has noted. Each schema's conversions are included in this namespace.
#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "protocol/request.h"

namespace dpcheck::journal {

// The library would cast a floating-point number to a whole one, which is undefined where it does not fit.
template <class Value>
void read(const nlohmann::json& field, Value& value) {
  if constexpr (requires { value.second; }) {
    read(field.at(0), value.first);
    read(field.at(1), value.second);
  } else if constexpr (requires { value.emplace_back(); }) {
    for (const nlohmann::json& item : field.get_ref<const nlohmann::json::array_t&>()) {
      typename Value::value_type one{};
      read(item, one);
      value.push_back(std::move(one));
    }
  } else if constexpr (std::is_same_v<Value, Location>) {
    if (field.is_null()) return;
    value = {field.at(0), 0, field.at(2), field.at(3)};
    read(field.at(1), value.line);
  } else {
    if (field.is_number_float() && !std::is_floating_point_v<Value> && (field < 0 || field > INT32_MAX))
      throw CannotCheck("the script's journal is damaged: a whole number is out of range");
    field.get_to(value);
  }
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
