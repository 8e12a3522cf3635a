#include "supervisor/report/memory.h"

#include <iostream>

#include "supervisor/cli/checking.h"
#include "supervisor/cli/commands.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

struct MemoryArguments : CheckArguments {
  std::string path;
};

int report_memory(const MemoryArguments& arguments) {
  catch_interrupts();
  if (find_launcher().rank != 0) return 0;
  MemoryResult result;
  Results& results = result.results;
  results.seed = arguments.seed;
  record_errors(results, [&] {
    require_places(arguments);
    const std::vector<ScenarioFile> files = find_scenarios({arguments.path});
    if (files.size() > 1) throw BadScenario("memory takes one scenario, and " + arguments.path + " holds several");
    Cluster cluster;
    check_memory(files.front(), to_options(arguments), cluster, result);
  });
  std::cout << format_memory(result) << std::flush;
  write_report(ReportKind::json, arguments.json, results, [&] { return format_memory_json(result); });
  Terminal().finish(results);
  return results.exit_status();
}

}  // namespace

void add_memory(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<MemoryArguments>();
  CLI::App& command =
      *app.add_subcommand("memory", "Show the peak memory of each GPU, and the largest batch that fits");
  command.add_option("scenario", arguments->path, "A .py, .yaml or .so file")->required();
  add_device_options(command, *arguments);
  command.get_option("--gpus")->description("GPU counts (default: 1, and all real GPUs or 2)");
  add_check_options(command, *arguments);
  command.remove_option(command.get_option("--accept"));
  command.add_option("--json", arguments->json, "Write a JSON report")->option_text("FILE");
  command.callback([&action, arguments] { action = [arguments] { return report_memory(*arguments); }; });
}

}  // namespace dpcheck
