// The environment of a script's processes.
#pragma once

#include "supervisor/workers/script.h"

namespace dpcheck {

// Mostly for _script.py, which says in `journals` what it has refused.
std::vector<std::string> script_settings(const Script& script, const std::filesystem::path& journals);

// For a Python that has lost those variables, or ignores PYTHONPATH: see python_start.h.
std::string python_start_line(const std::vector<std::string>& settings);

// What sets a node apart. Of two variables with one name, the first counts.
std::vector<std::string> node_variables(const Script& script, int node);
std::filesystem::path fork_server_of(const Script& script, int node);

// All for one process of the command, with those that its launcher would give it.
std::vector<std::string> process_variables(const Script& script, int node, int local_rank,
                                           const std::vector<std::string>& settings);

}  // namespace dpcheck
