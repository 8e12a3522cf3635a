#include <iostream>

#include "os/shell_words.h"
#include "supervisor/check/script_check.h"
#include "supervisor/cli/checking.h"
#include "supervisor/cli/commands.h"
#include "supervisor/input/selection.h"
#include "supervisor/report/bundle.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

struct RunArguments : CheckArguments {
  std::vector<std::string> paths;
  std::string selection;
  bool stop_at_failure = false;
  int jobs = 0;
  std::string soak;
  std::string name;
  bool pickled = false;
  std::vector<std::string> program;
};

// dpcheck.check() and EXPECT_CONSISTENT come this way. They have no file that a bundle could name.
ScenarioFile live_scenario(const RunArguments& arguments) {
  const Source::Kind kind = arguments.pickled ? Source::Kind::pickled : Source::Kind::program;
  return {
      arguments.name, arguments.name, {.kind = kind, .path = arguments.paths.front(), .arguments = arguments.program}};
}

Suite prepare_run(const RunArguments& arguments) {
  Suite suite{{}, to_options(arguments), arguments.stop_at_failure, arguments.jobs};
  const bool live = arguments.pickled || !arguments.program.empty();
  suite.options.shrink = suite.options.offers_patches = !live;
  suite.scenarios = live ? std::vector{live_scenario(arguments)} : find_scenarios(arguments.paths);
  std::erase_if(suite.scenarios,
                [&](const ScenarioFile& file) { return !selects(arguments.selection, file.name + " " + file.path); });
  if (suite.scenarios.empty()) throw CannotCheck("-k selects no scenario");
  if (!arguments.soak.empty())
    suite.options.soak_seconds = parse_duration(arguments.soak) / static_cast<double>(suite.scenarios.size());
  return suite;
}

// A bundle may come from someone else, and its command could be anything.
void announce(const ScriptCall& call) {
  std::string line = "replaying in " + call.folder + ":";
  for (const std::string& word : call.words) line += " " + shell_quoted(word);
  std::cerr << printable(line) << '\n';
}

}  // namespace

void add_run(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<RunArguments>();
  CLI::App& command = *app.add_subcommand("run", "Check scenarios on the CPU, one GPU and N GPUs");
  command.footer("Example: dpcheck run scenarios --gpus 2 --junit report.xml");
  command.add_option("path", arguments->paths, "Scenarios (.py, .yaml, a C++ plugin .so) or folders of them")
      ->required();
  add_device_options(command, *arguments);
  add_check_options(command, *arguments);
  command.add_option("--soak", arguments->soak, "Then repeat for this long in all, such as 10m, to find rare errors")
      ->option_text("TIME");
  command.add_option("-k", arguments->selection, "Only scenarios whose name or path matches, as in pytest")
      ->option_text("TEXT");
  command.add_flag("-x", arguments->stop_at_failure, "Stop after the first scenario that fails");
  command.add_option("-j,--jobs", arguments->jobs, "Scenarios at a time (default: as many as cores and memory allow)")
      ->check(CLI::Range(1, 1024))
      ->option_text("N");
  add_report_options(command, *arguments);
  add_patch_options(command, *arguments);
  command.add_option("--name", arguments->name)->group("");
  command.add_flag("--pickled", arguments->pickled)->group("");
  command.add_option("--program", arguments->program)->allow_extra_args(false)->group("");
  command.callback([&action, arguments] {
    action = [arguments] { return check_and_report(*arguments, [&] { return prepare_run(*arguments); }); };
  });
}

void add_replay(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<RunArguments>();
  CLI::App& command = *app.add_subcommand("replay", "Run a saved, shrunk failure again");
  command.footer("Example: dpcheck replay dpcheck-out/train");
  command.add_option("bundle", arguments->name, "The folder that a finding named")->required();
  add_device_options(command, *arguments);
  add_permission_options(command, *arguments);
  add_report_options(command, *arguments);
  command.callback([&action, arguments] {
    action = [arguments] {
      return check_and_report(*arguments, [&] {
        const Bundle bundle = read_bundle(arguments->name);
        const Options options = to_options(*arguments, bundle.options);
        if (!bundle.scenario.script) return Suite{{bundle.scenario}, options};
        announce(*bundle.scenario.script);
        return script_suite(
            {*bundle.scenario.script, arguments->out, "", bundle.scenario.source.model, arguments->allowed}, options);
      });
    };
  });
}

}  // namespace dpcheck
