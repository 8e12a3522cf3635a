#include "supervisor/report/doctor.h"

#include <iostream>

#include "supervisor/cli/checking.h"
#include "supervisor/cli/commands.h"
#include "supervisor/report/annotations.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

struct DoctorArguments {
  DoctorOptions options;
  std::string devices = "auto";
  std::string soak;
  ReportFiles reports;
};

int run_doctor(const DoctorArguments& arguments) {
  catch_interrupts();
  const std::unique_ptr<Link> link = join_launcher();
  if (link && link->rank() != 0) return host_workers(*link);

  Cluster cluster(link.get());
  Terminal terminal;
  Results results{.world = cluster.world(), .seed = arguments.options.seed};
  DoctorReport report;
  record_errors(results, [&] {
    require_places(arguments.reports);
    DoctorOptions options = arguments.options;
    options.devices = parse_devices(arguments.devices);
    if (!arguments.soak.empty()) options.soak_seconds = parse_duration(arguments.soak);
    examine_machine(
        cluster, options, [&](const std::string& doing) { terminal.progress.show("doctor", doing); }, report);
  });
  results.interrupted = interrupted();
  add_doctor_report(report, results);
  write_reports(arguments.reports, results, &report);

  terminal.progress.clear();
  std::cout << format_doctor_report(report, results) << std::flush;
  if (results.interrupted) std::cerr << "dpcheck: interrupted\n";
  if (!results.error.empty()) std::cerr << "dpcheck: " << printable(results.error) << '\n';
  std::cout << format_annotations(results) << format_doctor_summary(report) << std::flush;
  cluster.finish(results.exit_status());
  return results.exit_status();
}

}  // namespace

void add_doctor(CLI::App& app, Action& action) {
  auto arguments = std::make_shared<DoctorArguments>();
  CLI::App& command = *app.add_subcommand("doctor", "Check the machine: versions, each GPU, each link, host memory");
  command.footer("Example: mpirun -n 8 dpcheck doctor --soak 10m");
  command
      .add_option("--gpus", arguments->options.gpus,
                  "GPUs on each host (default: all real ones; 2 if virtual or shared)")
      ->check(CLI::Range(1, 64))
      ->option_text("N");
  command.add_option("--devices", arguments->devices, "Which GPUs (default: auto, the real ones if there are any)")
      ->option_text("auto|virtual|shared|real");
  command.add_option("--soak", arguments->soak, "Repeat with new seeds for this long, such as 10m")
      ->option_text("DURATION");
  command.add_option("--seed", arguments->options.seed, "Seed of patterns and operands (default: 0)")
      ->check(CLI::Range(int64_t{0}, int64_t{UINT32_MAX}))
      ->option_text("S");
  command
      .add_option("--timeout", arguments->options.timeout, "How long one step may take (default: 90, or 30 if virtual)")
      ->check(CLI::Range(0.001, 1e7))
      ->option_text("SECONDS");
  add_report_files(command, arguments->reports);
  command.callback([&action, arguments] { action = [arguments] { return run_doctor(*arguments); }; });
}

}  // namespace dpcheck
