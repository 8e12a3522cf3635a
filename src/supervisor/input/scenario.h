#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "protocol/request.h"
#include "supervisor/input/options.h"

namespace dpcheck {

// How `exec` was asked to run a script. A bundle keeps it, to run the script again.
struct ScriptCall {
  std::vector<std::string> words;
  std::string folder;
  int gpus = 0;       // 0: as many as suit it
  int processes = 0;  // of each node. 0: one, which is no rank
  int steps = 0;      // 0: the default
  std::string entry;
  std::vector<std::string> one_gpu_words;  // that follow `words` on one GPU
  int nodes = 0;                           // 0: as many as a launcher inside asks for
  std::vector<std::string> resume_words;   // that follow `words` in a restart
};

struct ScenarioFile {
  std::string name;
  std::string path;  // as the user gave it
  Source source;
  Declarations declared;  // in YAML; they override what the model's code declares
  std::string error;      // why it cannot be read
  std::optional<ScriptCall> script;
  int64_t gpu_memory = 0;  // in YAML
};

// Files as they are, and the scenarios in folders by name. Throws BadScenario for a path that holds none.
std::vector<ScenarioFile> find_scenarios(const std::vector<std::string>& paths);

// Whether a command's first word is a scenario, or a folder of them, and no script.
bool names_scenario(const std::string& word);

// Never throws BadScenario: one broken file must not cost the others their check.
ScenarioFile read_scenario(const std::string& path);

// The request with which workers load it.
Load load_for(const ScenarioFile& file, const Options& options, int most_gpus);

// Throws BadScenario.
void read_yaml(ScenarioFile& scenario);

}  // namespace dpcheck
