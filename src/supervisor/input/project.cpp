#include "supervisor/input/project.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/input/codes.h"

namespace dpcheck {
namespace {

std::filesystem::path nearest_project() {
  std::filesystem::path folder = std::filesystem::current_path();
  std::error_code unreadable;
  while (!std::filesystem::is_regular_file(folder / "pyproject.toml", unreadable) && folder.has_relative_path())
    folder = folder.parent_path();
  return folder / "pyproject.toml";
}

int64_t count_in(const nlohmann::json& number, int64_t most) {
  if (!number.is_number_integer() || number < 1 || number > most)
    throw BadScenario(fmt::format("{} is not a whole number from 1 to {}", number.dump(), most));
  return number;
}

void take_setting(const std::string& key, const nlohmann::json& value, Options& options) {
  const nlohmann::json values = value.is_array() ? value : nlohmann::json::array({value});
  if (key == "accept") {
    for (const nlohmann::json& entry : values) require_code(options.accept.emplace_back(entry));
  } else if (key == "fail-on") {
    options.fail_on_warnings = fails_on_warnings(value);
  } else if (key == "gpus") {
    for (const nlohmann::json& count : values) options.gpus.push_back(static_cast<int>(count_in(count, 64)));
  } else if (key == "steps") {
    options.steps = count_in(value, 1'000'000);
  } else if (key == "strategy") {
    for (const nlohmann::json& names : values) {
      std::istringstream listed(names.get<std::string>());
      for (std::string name; std::getline(listed, name, ',');) options.strategies.push_back(parse_strategy(name));
    }
  } else {
    throw BadScenario("no such setting; there are accept, fail-on, gpus, steps and strategy");
  }
}

}  // namespace

bool fails_on_warnings(const std::string& least_severity) {
  if (least_severity != "warning" && least_severity != "error")
    throw BadScenario(fmt::format("`{}` is no severity: use warning or error", least_severity));
  return least_severity == "warning";
}

Options project_options() {
  const std::filesystem::path file = nearest_project();
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  if (text.str().find("tool.dpcheck") == std::string::npos) return {};  // most runs need not start Python for this
  const Finished read = run_program(python_command("dpcheck._project"), {}, text.str());
  if (!read.succeeded) throw BadScenario(fmt::format("{}: {}", file.string(), read.output));
  Options options;
  const auto table = nlohmann::json::parse(read.output);
  for (const auto& [key, value] : table.items()) {
    try {
      take_setting(key, value, options);
    } catch (const std::exception& error) {
      throw BadScenario(fmt::format("{}: `{}` of [tool.dpcheck]: {}", file.string(), key, error.what()));
    }
  }
  return options;
}

}  // namespace dpcheck
