#include <filesystem>

#include "check/placement.h"
#include "cli/checking.h"
#include "cli/commands.h"
#include "cluster/interrupt.h"
#include "cluster/script.h"

namespace dpcheck {
namespace {

struct ExecArguments : CheckArguments {
  bool no_check = false;
  int processes = 0;
};

int count_real_gpus(const Options& options) {
  if (options.devices == Devices::virtual_gpu) return 0;
  Cluster cluster;
  return static_cast<int>(find_gpus(cluster).size());
}

int execute(const ExecArguments& arguments, std::vector<std::string> command) {
  if (!command.empty() && command.front() == "--") command.erase(command.begin());
  if (command.empty()) throw BadScenario("exec needs a script, or -m MODULE");
  if (command.front() != "-m" && !std::filesystem::exists(command.front()))
    throw BadScenario(command.front() + ": no such script or option");
  if (!arguments.no_check) {
    throw BadScenario(
        "exec can run a script on virtual GPUs, with --no-check, but cannot check it: write a scenario, and use "
        "`dpcheck run`");
  }
  Options options = to_options(arguments);
  if (options.gpus.size() > 1) throw BadScenario("a script runs once, so exec takes one GPU count");
  catch_interrupts();
  const int present = count_real_gpus(options);
  if (options.gpus.empty()) options.gpus = {arguments.processes > 0 ? arguments.processes : std::max(present, 2)};
  const Placement placement = place(options, present, 1, [](int gpus) { return gpus; }).front();
  return run_script(
      {std::move(command), placement.devices, placement.gpus, present, arguments.processes, options.gpu_memory});
}

}  // namespace

void add_exec(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<ExecArguments>();
  CLI::App& command =
      *app.add_subcommand("exec", "With --no-check: run SCRIPT.py [ARGS...] or -m MODULE on virtual or real GPUs");
  command.prefix_command();
  command.add_flag("--no-check", arguments->no_check, "Only run the script, and return its exit status");
  command.add_option("--nproc", arguments->processes, "Start this many ranks, as torchrun does")
      ->check(CLI::Range(1, 64))
      ->option_text("N");
  add_device_options(command, *arguments);
  command.remove_option(command.get_option("--timeout"));
  command.callback([&action, &command, arguments] {
    action = [arguments, rest = command.remaining()] { return execute(*arguments, rest); };
  });
}

}  // namespace dpcheck
