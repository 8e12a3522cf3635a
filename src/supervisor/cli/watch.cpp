#include "supervisor/report/watch.h"

#include <iostream>

#include "supervisor/cli/checking.h"
#include "supervisor/cli/commands.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

// The job has stdout to itself.
int watch(const CheckArguments& arguments, const std::vector<std::string>& words) {
  require_places(arguments);
  // A warning leaves the job's status as it is.
  const Options options = to_options(arguments, {.fail_on_warnings = false});
  const ScriptCheck check{.call = to_call(arguments, words), .out = arguments.out, .allowed = arguments.allowed};
  Terminal terminal;
  const Announcer announcer{[](const std::string& line) { std::cerr << printable("dpcheck: " + line) + "\n"; },
                            [](const Finding& finding) {
                              std::cerr << "\ndpcheck: the job is left running\n" + format_finding(finding, false);
                            }};
  WatchResult result;
  watch_job(
      check, options, !arguments.devices.empty(), announcer,
      [&](const std::string& doing) { terminal.progress.show("the job has ended", doing); }, result);
  terminal.progress.clear();
  if (result.results.scenarios.empty()) return result.exit_status();
  std::cerr << format_watch(result);
  save_findings(result);
  ReportFiles files = arguments;
  write_report(ReportKind::json, std::exchange(files.json, ""), result.results,
               [&] { return format_watch_json(result); });
  write_reports(files, result.results);
  if (!result.results.error.empty()) announcer.say(result.results.error);
  return result.exit_status();
}

}  // namespace

void add_watch(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<CheckArguments>();
  CLI::App& command = *app.add_subcommand("watch", "Run the real job, and if it dies, hangs or drifts, say why");
  command.prefix_command();
  command.footer("The job's command follows the options.\nExample: dpcheck watch torchrun --nproc-per-node 8 train.py");
  add_rank_options(command, *arguments);
  add_device_options(command, *arguments);
  command.get_option("--gpus")->description("With --devices, the number of GPUs")->option_text("N");
  command.get_option("--devices")->description("virtual, shared, real or auto (default: the GPUs as they are)");
  command.get_option("--timeout")->description("End a job that has hung for this long (default: only report it)");
  command.add_option("--fail-on", arguments->fail_on, "The least severity that gives exit 1 (default: error)")
      ->option_text("warning|error");
  add_permission_options(command, *arguments);
  command.remove_option(command.get_option("--allow-write"));
  command.get_option("--allow-network")->description("A rerun of the failed step may talk to this server");
  add_report_options(command, *arguments);
  command.callback([&action, &command, arguments] {
    action = [arguments, rest = command.remaining()] { return watch(*arguments, rest); };
  });
}

}  // namespace dpcheck
