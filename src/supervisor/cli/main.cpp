#include <CLI/CLI.hpp>
#include <iostream>

#include "os/fence/keeper.h"
#include "protocol/request.h"
#include "supervisor/cli/commands.h"
#include "supervisor/report/text.h"
#include "supervisor/workers/interrupt.h"

namespace {

// `dpcheck keep OWNER FENCE COMMAND...` is for dpcheck's own use: see keeper_command().
[[noreturn]] void run_keeper(std::vector<std::string> words) {
  const auto fence = words[3].empty() ? std::nullopt : std::optional(dpcheck::FenceLayout::load(words[3]));
  dpcheck::keep(fence, std::stoi(words[2]), {words.begin() + 4, words.end()});
}

int run_command(int argc, char** argv) {
  if (argc > 4 && argv[1] == std::string_view("keep")) run_keeper({argv, argv + argc});
  CLI::App app("Checks that PyTorch training does on several GPUs what it does on one, and says why not.", "dpcheck");
  app.set_version_flag("--version", "dpcheck " DPCHECK_VERSION);
  app.require_subcommand(1);
  app.footer(
      "Example: dpcheck exec --nproc 2 train.py --epochs 3\n"
      "Exit status: 0 consistent, 1 a finding, 2 a wrong call, 3 could not check, 130 interrupted.");
  dpcheck::Action action;
  dpcheck::add_exec(app, action);
  dpcheck::add_memory(app, action);
  dpcheck::add_watch(app, action);
  dpcheck::add_run(app, action);
  dpcheck::add_replay(app, action);
  dpcheck::add_doctor(app, action);
  dpcheck::add_explain(app, action);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return action();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run_command(argc, argv);
  } catch (const dpcheck::Interrupted&) {
    return 130;
  } catch (const std::exception& error) {
    std::cerr << "dpcheck: " << dpcheck::printable(error.what()) << '\n';
    return dynamic_cast<const dpcheck::BadScenario*>(&error) != nullptr ? 2 : 3;
  }
}
