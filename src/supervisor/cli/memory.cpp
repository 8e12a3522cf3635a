#include "supervisor/report/memory.h"

#include <iostream>

#include "supervisor/check/script_memory.h"
#include "supervisor/cli/checking.h"
#include "supervisor/cli/commands.h"
#include "supervisor/memory/cards.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

struct MemoryArguments : CheckArguments {
  std::string card;
};

void add_memory_options(CLI::App& command, MemoryArguments& arguments) {
  add_device_options(command, arguments);
  command.get_option("--gpus")->description("GPU counts (default: the script's; for a scenario 1, and all or 2)");
  command.add_option("--card", arguments.card, "A card's capacity by its name, such as A100-40GB or RTX4090")
      ->excludes("--gpu-memory")
      ->option_text("NAME");
  add_rank_options(command, arguments);
  add_check_options(command, arguments);
  command.remove_option(command.get_option("--accept"));
  add_permission_options(command, arguments);
  command.remove_option(command.get_option("--allow-write"));
  command.add_option("--json", arguments.json, "Write a JSON report")->option_text("FILE");
  command.add_option("--html", arguments.html, "Write a page with plots")->option_text("FILE");
}

// A scenario's options may also follow it.
ScenarioFile take_scenario(std::vector<std::string> words, MemoryArguments& arguments) {
  CLI::App rest;
  add_memory_options(rest, arguments);
  try {
    rest.parse(std::vector(words.rbegin(), words.rend() - 1));
  } catch (const CLI::ParseError& error) {
    throw BadScenario(words.front() + " is a scenario: " + error.what());
  }
  if (arguments.processes > 0 || arguments.nodes > 0)
    throw BadScenario(words.front() + " is a scenario, and takes --gpus in place of --nproc");
  const std::vector<ScenarioFile> files = find_scenarios({words.front()});
  if (files.size() > 1) throw BadScenario("memory takes one scenario, and " + words.front() + " holds several");
  return files.front();
}

int report_memory(MemoryArguments arguments, std::vector<std::string> words) {
  catch_interrupts();
  const Launcher launcher = find_launcher();
  if (launcher.rank != 0) return 0;
  if (!words.empty() && words.front() == "--") words.erase(words.begin());
  MemoryResult result;
  Results& results = result.results;
  Terminal terminal;
  record_errors(results, [&] {
    std::optional<ScenarioFile> scenario;
    if (!words.empty() && names_scenario(words.front())) scenario = take_scenario(words, arguments);
    results.seed = arguments.seed;
    require_places(arguments);
    Options options = to_options(arguments);
    if (!arguments.card.empty()) options.gpu_memory = capacity_of_card(arguments.card);
    Cluster cluster;
    if (scenario) return check_memory(*scenario, options, cluster, result);
    if (launcher.world > 1) arguments.processes = launcher.world / std::max(arguments.nodes, 1);
    const ScriptCheck check{.call = to_call(arguments, words), .out = arguments.out, .allowed = arguments.allowed};
    check_script_memory(
        check, options, [&](const std::string& doing) { terminal.progress.show("the script", doing); }, result);
  });
  terminal.progress.clear();
  std::cout << format_memory(result) << std::flush;
  write_report(ReportKind::html, arguments.html, results, [&] { return format_memory_html(result); });
  write_report(ReportKind::json, arguments.json, results, [&] { return format_memory_json(result); });
  terminal.finish(results);
  return results.exit_status();
}

}  // namespace

void add_memory(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<MemoryArguments>();
  CLI::App& command = *app.add_subcommand("memory", "See whether a script or a scenario fits, and what would");
  command.prefix_command();
  command.footer(
      "A script's command or a scenario follows the options. Only scenarios take --strategy and --steps.\n"
      "Example: dpcheck memory --card A100-40GB --nproc 8 train.py --batch-size 16");
  add_memory_options(command, *arguments);
  command.callback([&action, &command, arguments] {
    action = [arguments, rest = command.remaining()] { return report_memory(*arguments, rest); };
  });
}

}  // namespace dpcheck
