#include "supervisor/check/script_check.h"
#include "supervisor/check/script_command.h"
#include "supervisor/cli/checking.h"
#include "supervisor/cli/commands.h"
#include "supervisor/workers/gpu_setup.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

struct ExecArguments : CheckArguments {
  bool no_check = false;
  std::string resume_with;
  std::string entry;
  std::string one_gpu_with;
  std::string save_scenario;
  std::string budget;
  std::string soak;
};

int execute(const ExecArguments& arguments, std::vector<std::string> words) {
  ScriptCall call = to_call(arguments, std::move(words));
  call.entry = arguments.entry;
  call.one_gpu_words = CLI::detail::split_up(arguments.one_gpu_with);
  call.resume_words = CLI::detail::split_up(arguments.resume_with);
  if (arguments.no_check) {
    catch_interrupts();
    const Options options = to_options(arguments);
    Cluster cluster;
    const size_t gpus = options.devices == Devices::virtual_gpu ? 0 : find_gpus(cluster, gpus_wanted(call)).size();
    Script script = plan_script(call, options, static_cast<int>(gpus));
    script.visible_gpus = cluster.visible_gpus(0);
    return run_script(script).status;
  }
  return check_and_report(arguments, [&] {
    if (!arguments.save_scenario.empty() && !arguments.save_scenario.ends_with(".py"))
      throw BadScenario("--save-scenario writes a Python scenario, so its name ends in .py");
    Options options = to_options(arguments);
    options.offers_patches = true;
    if (!arguments.soak.empty()) options.soak_seconds = parse_duration(arguments.soak);
    // Of the project's counts, the first serves, unless the script has ranks of its own.
    if (call.gpus == 0 && call.processes == 0 && !options.gpus.empty()) call.gpus = options.gpus.front();
    call.steps = options.steps.value_or(0);
    ScriptCheck check{call, arguments.out, arguments.save_scenario, "", arguments.allowed};
    if (options.thorough) check.budget.reset();
    if (!arguments.budget.empty()) check.budget = parse_duration(arguments.budget);
    return script_suite(check, options);
  });
}

}  // namespace

void add_exec(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<ExecArguments>();
  CLI::App& command =
      *app.add_subcommand("exec", "Check an unchanged training script; its command follows the options");
  command.prefix_command();
  command.footer("Example: dpcheck exec --patch fix.diff torchrun --nproc-per-node 2 train.py --epochs 3");
  add_rank_options(command, *arguments);
  command.add_option("--resume-with", arguments->resume_with, "Arguments to append for a restart from {checkpoint}")
      ->option_text("ARGS");
  command.add_option("--entry", arguments->entry, "The method to check, in a script that wraps no model")
      ->check([](const std::string& text) {
        return text.find('.') == std::string::npos ? "it is written Class.method" : "";
      })
      ->option_text("Class.method");
  command.add_option("--one-gpu-with", arguments->one_gpu_with, "Arguments to append for the run on one GPU")
      ->option_text("ARGS");
  command.add_option("--save-scenario", arguments->save_scenario, "Write what was captured as a scenario")
      ->option_text("FILE.py");
  command.add_option("--budget", arguments->budget, "End within this time (default: 10m, and none with --thorough)")
      ->option_text("TIME");
  command.add_option("--soak", arguments->soak, "Then train for this long, such as 10m, to find rare errors")
      ->option_text("TIME");
  command.add_flag("--no-check", arguments->no_check, "Only run the script, and return its exit status");
  add_device_options(command, *arguments);
  command.get_option("--gpus")->description("How many GPUs it sees (default: its ranks, or 2)")->option_text("N");
  add_check_options(command, *arguments);
  add_permission_options(command, *arguments);
  add_report_options(command, *arguments);
  add_patch_options(command, *arguments);
  command.callback([&action, &command, arguments] {
    action = [arguments, rest = command.remaining()] { return execute(*arguments, rest); };
  });
}

}  // namespace dpcheck
