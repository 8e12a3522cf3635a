// Each command adds itself to the parser, and leaves in `action` what to do if it is chosen.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>

namespace dpcheck {

// Returns the exit status.
using Action = std::function<int()>;

void add_run(CLI::App& app, Action& action);
void add_exec(CLI::App& app, Action& action);
void add_replay(CLI::App& app, Action& action);
void add_memory(CLI::App& app, Action& action);
void add_watch(CLI::App& app, Action& action);
void add_doctor(CLI::App& app, Action& action);
void add_explain(CLI::App& app, Action& action);

}  // namespace dpcheck
