#include "supervisor/input/scenario.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>

#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) { return lower_case(path.extension()); }

// A folder of scenarios also holds helpers, tests and scripts, and importing those would run them.
std::set<fs::path> scenarios_among(const std::vector<fs::path>& python_files, bool may_be_script = false) {
  if (python_files.empty()) return {};
  std::string names;
  for (const fs::path& file : python_files) names += file.string() + '\0';
  std::vector<std::string> command = python_command("dpcheck._discovery");
  if (may_be_script) command.emplace_back("--may-be-script");
  const Finished answer = run_program(command, {}, names);
  if (!answer.succeeded || answer.output.size() != python_files.size())
    throw CannotCheck("Python could not look for scenarios: " + answer.output);
  std::set<fs::path> found;
  for (size_t i = 0; i < python_files.size(); ++i) {
    if (answer.output[i] == 'y') found.insert(python_files[i]);
  }
  return found;
}

std::set<fs::path> scenarios_in(const fs::path& folder) {
  std::set<fs::path> found;
  std::vector<fs::path> python_files;
  fs::recursive_directory_iterator walk(folder, fs::directory_options::skip_permission_denied);
  for (const fs::directory_entry& entry : walk) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name.starts_with('_') || fs::exists(entry.path() / "pyvenv.cfg")) {
      walk.disable_recursion_pending();
    } else if (entry.is_regular_file()) {
      const std::string extension = extension_of(entry.path());
      if (extension == ".py") python_files.push_back(entry.path());
      if (extension == ".yaml" || extension == ".yml" || extension == ".so") found.insert(entry.path());
    }
  }
  found.merge(scenarios_among(python_files));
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

Load load_for(const ScenarioFile& file, const Options& options, int most_gpus) {
  return {.source = file.source,
          .seed = options.seed,
          .steps = options.steps ? options.steps : file.declared.steps,
          .scan = options.replayed.empty(),
          .most_gpus = most_gpus,
          .gpu_memory = options.gpu_memory > 0 ? options.gpu_memory : file.gpu_memory};
}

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

bool names_scenario(const std::string& word) {
  const std::string extension = extension_of(word);
  if (extension == ".py") return !scenarios_among({word}, true).empty();
  return extension == ".yaml" || extension == ".yml" || extension == ".so" || fs::is_directory(word);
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
