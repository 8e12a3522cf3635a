#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trial/source.h"

namespace dpcheck {

struct ScenarioFile {
  std::string name;
  std::string path;  // as the user gave it
  Source source;
  Declarations declared;  // in YAML; they override what the model's code declares
  std::string error;      // why it cannot be read
};

// Files as they are, and the scenarios in folders by name. Throws BadScenario for a path that holds none.
std::vector<ScenarioFile> find_scenarios(const std::vector<std::string>& paths);

// Never throws BadScenario: one broken file must not cost the others their check.
ScenarioFile read_scenario(const std::string& path);

// Throws BadScenario.
void read_yaml(ScenarioFile& scenario);

}  // namespace dpcheck
