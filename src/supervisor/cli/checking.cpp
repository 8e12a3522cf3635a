#include "supervisor/cli/checking.h"

#include <algorithm>
#include <iostream>
#include <set>

#include "os/fence/server.h"
#include "supervisor/input/codes.h"
#include "supervisor/report/bundle.h"
#include "supervisor/report/diff.h"
#include "supervisor/report/doctor.h"
#include "supervisor/report/html.h"
#include "supervisor/report/json.h"
#include "supervisor/report/junit.h"
#include "supervisor/report/sarif.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

// An unset shell variable must not come to mean the working folder.
const CLI::Validator kNotEmpty([](const std::string& path) { return path.empty() ? "the path is empty" : ""; }, "");

void write_patches(const std::string& path, Results& results) {
  std::string diffs = format_patches(results);
  if (!diffs.empty()) return write_report(ReportKind::patch, path, results, [&] { return diffs; });
  if (!path.empty() && !results.scenarios.empty() && holds_data(path))
    std::cerr << printable("dpcheck: there is no patch this time, and " + path + " is still an earlier one") << '\n';
}

}  // namespace

void record_errors(Results& results, const std::function<void()>& work) {
  const auto note = [&](const std::exception& error, int status) {
    results.error += (results.error.empty() ? "" : "\n") + std::string(error.what());
    if (results.error_status == 0) results.error_status = status;
  };
  try {
    work();
  } catch (const Interrupted&) {
    results.interrupted = true;
  } catch (const BadScenario& error) {
    note(error, 2);
  } catch (const std::exception& error) {
    note(error, 3);
  }
}

void add_device_options(CLI::App& command, CheckArguments& arguments) {
  command.add_option("--gpus", arguments.gpus, "GPU counts to compare with one (default: all real ones, or 2,4)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(1, 64))
      ->option_text("N[,N...]");
  command.add_option("--devices", arguments.devices, "auto (the default), virtual, shared or real")
      ->option_text("KIND");
  command.add_option("--gpu-memory", arguments.gpu_memory, "Capacity of each GPU, such as 11GiB")->option_text("SIZE");
  command.add_option("--timeout", arguments.timeout, "How long one run may take (default: by one GPU's time)")
      ->check(CLI::Range(0.001, 1e7))
      ->option_text("SECONDS");
}

void add_rank_options(CLI::App& command, CheckArguments& arguments) {
  command.add_option("--nproc", arguments.processes, "Start this many ranks, as torchrun does")
      ->check(CLI::Range(1, 64))
      ->option_text("N");
  command.add_option("--nodes", arguments.nodes, "Play this many nodes, each with --nproc ranks")
      ->check(CLI::Range(1, 64))
      ->option_text("M");
}

void add_check_options(CLI::App& command, CheckArguments& arguments) {
  command.add_option("--strategy", arguments.strategies, "The wrappers to try (default: the scenario's, or dp,ddp)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->option_text("dp,ddp,fsdp");
  command.add_option("--steps", arguments.steps, "Batches to check (default: the scenario's, or up to 8)")
      ->check(CLI::Range(1, 1'000'000))
      ->option_text("K");
  command.add_option("--seed", arguments.seed, "Seed of weights and batches (default: 0)")
      ->check(CLI::Range(int64_t{0}, int64_t{UINT32_MAX}))
      ->option_text("S");
  command.add_option("--accept", arguments.accept, "An intended difference; may be repeated")
      ->allow_extra_args(false)
      ->option_text("CODE[:GLOB]");
  command.add_option("--fail-on", arguments.fail_on, "The least severity that gives exit 1 (default: warning)")
      ->option_text("warning|error");
  command.add_flag("--thorough", arguments.thorough, "Check a large model on whole batches, however long it takes");
}

void add_permission_options(CLI::App& command, CheckArguments& arguments) {
  command.add_option("--allow-write", arguments.allowed.files, "The script may really change this; may be repeated")
      ->allow_extra_args(false)
      ->check(kNotEmpty)
      ->option_text("PATH");
  command
      .add_option("--allow-network", arguments.allowed.servers,
                  "The script may talk to this server in each run; may be repeated")
      ->allow_extra_args(false)
      ->option_text("HOST[:PORT]");
}

void add_report_files(CLI::App& command, ReportFiles& files) {
  command.add_option("--json", files.json, "Write a JSON report")->option_text("FILE");
  command.add_option("--junit", files.junit, "Write a JUnit XML report")->option_text("FILE");
  command.add_option("--html", files.html, "Write a report as one HTML page")->option_text("FILE");
}

void add_patch_options(CLI::App& command, CheckArguments& arguments) {
  command.add_option("--patch", arguments.patch, "Try edits that fix the findings, and write those that work")
      ->check(kNotEmpty)
      ->option_text("FILE");
  command.add_option("--sarif", arguments.sarif, "Write a SARIF report, with the edits that work as its fixes")
      ->option_text("FILE");
}

void add_report_options(CLI::App& command, CheckArguments& arguments) {
  add_report_files(command, arguments);
  command.add_flag("-v,--verbose", arguments.verbose, "List every check that held");
  command.add_option("--out", arguments.out, "Folder for bundles and a script's files (default: dpcheck-out)")
      ->check(kNotEmpty)
      ->option_text("DIR");
}

Options to_options(const CheckArguments& arguments, Options options) {
  if (!arguments.gpus.empty()) options.gpus = arguments.gpus;
  if (!arguments.devices.empty()) options.devices = parse_devices(arguments.devices);
  if (!arguments.strategies.empty()) options.strategies.clear();
  for (const std::string& strategy : arguments.strategies) options.strategies.push_back(parse_strategy(strategy));
  if (arguments.steps > 0) options.steps = arguments.steps;
  options.thorough = options.thorough || arguments.thorough;
  options.proves_patches = !arguments.patch.empty() || !arguments.sarif.empty();
  if (arguments.seed != 0) options.seed = arguments.seed;
  if (arguments.timeout > 0) options.timeout = arguments.timeout;
  if (!arguments.gpu_memory.empty()) options.gpu_memory = parse_bytes(arguments.gpu_memory);
  if (!arguments.fail_on.empty()) options.fail_on_warnings = fails_on_warnings(arguments.fail_on);
  for (const std::string& entry : arguments.accept) require_code(options.accept.emplace_back(entry));
  return options;
}

ScriptCall to_call(const CheckArguments& arguments, std::vector<std::string> words) {
  if (!words.empty() && words.front() == "--") words.erase(words.begin());
  if (arguments.gpus.size() > 1) throw BadScenario("a script runs once, so it takes one GPU count");
  return {.words = std::move(words),
          .folder = std::filesystem::current_path(),
          .gpus = arguments.gpus.empty() ? 0 : arguments.gpus[0],
          .processes = arguments.processes,
          .steps = arguments.steps,
          .nodes = arguments.nodes};
}

void require_places(const ReportFiles& files) {
  std::set<std::filesystem::path> places;
  for (const auto& [kind, path] : {std::pair(ReportKind::json, files.json), std::pair(ReportKind::junit, files.junit),
                                   std::pair(ReportKind::html, files.html), std::pair(ReportKind::sarif, files.sarif),
                                   std::pair(ReportKind::patch, files.patch)}) {
    if (path.empty()) continue;
    require_place_for_report(kind, path);
    if (!places.insert(std::filesystem::absolute(path).lexically_normal()).second && !path.starts_with("/dev/"))
      throw BadScenario("two reports cannot both be written to " + path);
  }
}

void write_report(ReportKind kind, const std::string& path, Results& results,
                  const std::function<std::string()>& format) {
  // Who has mistyped the call may have mistyped this name too.
  if (path.empty() || (results.error_status == 2 && holds_data(path))) return;
  record_errors(results, [&] {
    require_place_for_report(kind, path);  // the user's code has run since the first look
    write_whole_file(path, format());
  });
}

// Those that programs read come last, so that they tell of an earlier one's failure.
void write_reports(const ReportFiles& files, Results& results, const DoctorReport* report) {
  write_patches(files.patch, results);
  write_report(ReportKind::sarif, files.sarif, results, [&] { return format_sarif(results); });
  write_report(ReportKind::html, files.html, results, [&] { return format_html(results, report); });
  write_report(ReportKind::junit, files.junit, results, [&] { return format_junit(results, report); });
  write_report(ReportKind::json, files.json, results,
               [&] { return report != nullptr ? format_doctor_json(*report, results) : format_json(results); });
}

int check_and_report(const CheckArguments& arguments, const Preparation& prepare) {
  catch_interrupts();
  const std::unique_ptr<Link> link = join_launcher();
  if (link && link->rank() != 0) return host_workers(*link);

  Cluster cluster(link.get());
  Terminal terminal(count_trials);
  terminal.verbose = arguments.verbose;
  Results results{.world = cluster.world()};
  record_errors(results, [&] {
    require_places(arguments);
    std::ranges::for_each(arguments.allowed.servers, parse_server);
    const Suite suite = prepare();
    if (std::ranges::count(suite.options.gpus, 1) > 0)
      throw BadScenario("--gpus gives the counts to compare with one GPU, so each is 2 or more");
    results.seed = suite.options.seed;
    BundleWriter bundles(arguments.out, suite.options);
    const auto show = [&](const ScenarioFile& file, const std::string& doing) {
      terminal.progress.show(file.name, doing);
    };
    const auto finished = [&](ScenarioResult& result) {
      bundles.save(result);
      terminal.print(result);
    };
    if (!suite.script) return check_suite(suite, cluster, {show, finished}, results);
    // Nothing is shown during the script's own run, so the first progress marks its end.
    std::once_flag ended;
    const auto show_script = [&](const std::string& doing) {
      std::call_once(ended, Terminal::follow_script);
      terminal.progress.show("the script", doing);
    };
    results.announce = [&](const Finding& finding) { terminal.announce(finding); };
    ScenarioResult result = suite.script(cluster, show_script, results);
    finished(result);
    results.scenarios.push_back(std::move(result));
  });
  results.interrupted = interrupted();
  write_reports(arguments, results);
  terminal.finish(results);
  cluster.finish(results.exit_status());
  return results.exit_status();
}

}  // namespace dpcheck
