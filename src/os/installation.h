// Where this host keeps the parts that load LibTorch.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dpcheck {

// DPCHECK_ENGINE, or lib/dpcheck beside this program's bin.
std::filesystem::path engine_folder();

// DPCHECK_PYTHON, or the interpreter that the engine was built for.
std::string python_interpreter();

// The command line that runs one of the package's modules, without touching the user's PYTHONPATH.
std::vector<std::string> python_command(const std::string& module);

// This process's environment for a child, with DPCHECK_ENGINE and without the launcher's variables, which would
// make the child take itself for a rank.
std::vector<std::string> child_environment();

}  // namespace dpcheck
