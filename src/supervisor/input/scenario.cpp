#include "supervisor/input/scenario.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <regex>
#include <set>
#include <sstream>

#include "protocol/request.h"
#include "protocol/spelling.h"
#include "supervisor/input/text_file.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) { return lower_case(path.extension()); }

// A folder of scenarios also holds helpers, tests and scripts, and importing those would run them.
bool mentions_batches(const fs::path& path) {
  constexpr size_t kMostBytes = size_t{64} << 20U;
  constexpr size_t kLongestLine = 1000;  // std::regex recurses on each letter
  static const std::regex defined(R"(^((def|class) +batches\b|(\w+ *, *)*batches *(, *\w+ *)*[:=]))");
  static const std::regex imported(R"(\bbatches *(,|\)|$))");
  std::istringstream text;
  try {
    text.str(read_text_file(path, kMostBytes));
  } catch (const BadScenario&) {
    return true;  // so that it is reported, and not passed over
  }
  bool in_brackets = false;
  for (std::string line; std::getline(text, line);) {
    line = line.substr(0, std::min(line.find('#'), kLongestLine));
    const bool imports = in_brackets || (line.starts_with("from ") && line.find(" import") != std::string::npos);
    if (std::regex_search(line, imports ? imported : defined)) return true;
    in_brackets =
        imports && line.find(')') == std::string::npos && (in_brackets || line.find('(') != std::string::npos);
  }
  return false;
}

bool is_scenario(const fs::path& path) {
  const std::string extension = extension_of(path);
  return extension == ".yaml" || extension == ".yml" || extension == ".so" ||
         (extension == ".py" && mentions_batches(path));
}

std::set<fs::path> scenarios_in(const fs::path& folder) {
  std::set<fs::path> found;
  fs::recursive_directory_iterator walk(folder, fs::directory_options::skip_permission_denied);
  for (const fs::directory_entry& entry : walk) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name.starts_with('_') || fs::exists(entry.path() / "pyvenv.cfg")) {
      walk.disable_recursion_pending();
    } else if (entry.is_regular_file() && is_scenario(entry.path())) {
      found.insert(entry.path());
    }
  }
  return found;
}

// The loader maps a library without checking its length, and dies of SIGBUS where a part is missing.
void require_whole_library(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  Elf64_Ehdr header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  // Anything else, the loader refuses in its own words.
  if (!file || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64) return;
  const uintmax_t size = file.seekg(0, std::ios::end).tellg();
  // Linkers put the table of sections last.
  if (header.e_shoff > size || uintmax_t{header.e_shnum} * header.e_shentsize > size - header.e_shoff)
    throw BadScenario("the plugin " + path.filename().string() + " is cut short: build or copy it again");
}

}  // namespace

ScenarioFile read_scenario(const std::string& path) {
  ScenarioFile scenario{fs::path(path).stem(), path, {.path = fs::absolute(path).lexically_normal()}};
  const std::string extension = extension_of(path);
  try {
    if (extension == ".yaml" || extension == ".yml") {
      read_yaml(scenario);
    } else if (extension == ".py") {
      scenario.source.kind = Source::Kind::python;
    } else if (extension == ".so") {
      scenario.source.kind = Source::Kind::plugin;
    } else {
      throw BadScenario("a scenario is a .yaml, .py or .so file");
    }
    if (scenario.source.kind == Source::Kind::plugin) require_whole_library(scenario.source.path);
  } catch (const BadScenario& error) {
    scenario.error = error.what();
  }
  return scenario;
}

std::vector<ScenarioFile> find_scenarios(const std::vector<std::string>& paths) {
  std::vector<ScenarioFile> scenarios;
  for (const std::string& path : paths) {
    if (!fs::exists(path)) throw BadScenario(path + ": no such file or folder");
    const std::set<fs::path> files = fs::is_directory(path) ? scenarios_in(path) : std::set<fs::path>{path};
    if (files.empty()) throw BadScenario(path + ": this folder holds no scenario");
    for (const fs::path& file : files) scenarios.push_back(read_scenario(file));
  }
  return scenarios;
}

}  // namespace dpcheck
