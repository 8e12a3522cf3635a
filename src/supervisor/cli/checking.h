// What the commands that check have in common: their options, the launcher, and the reports.
#pragma once

#include <CLI/CLI.hpp>

#include "supervisor/check/suite.h"
#include "supervisor/input/project.h"
#include "supervisor/report/report_file.h"
#include "supervisor/workers/fence.h"

namespace dpcheck {

struct DoctorReport;

struct ReportFiles {
  std::string json;
  std::string junit;
  std::string html;
  std::string sarif;
  std::string patch;
};

struct CheckArguments : ReportFiles {
  std::vector<int> gpus;
  std::string devices;
  std::vector<std::string> strategies;
  int steps = 0;
  int processes = 0;
  int nodes = 0;
  int64_t seed = 0;
  double timeout = 0;
  std::string gpu_memory;
  std::vector<std::string> accept;
  std::string fail_on;
  bool thorough = false;
  bool verbose = false;
  Permissions allowed;
  std::string out = "dpcheck-out";
};

void add_device_options(CLI::App& command, CheckArguments& arguments);
void add_rank_options(CLI::App& command, CheckArguments& arguments);
void add_check_options(CLI::App& command, CheckArguments& arguments);
void add_permission_options(CLI::App& command, CheckArguments& arguments);
void add_report_options(CLI::App& command, CheckArguments& arguments);
void add_patch_options(CLI::App& command, CheckArguments& arguments);
void add_report_files(CLI::App& command, ReportFiles& files);

// `options`, with what the command line gives in place of its own. Throws BadScenario.
Options to_options(const CheckArguments& arguments, Options options = project_options());

// The script's command, which is to run here. Throws BadScenario.
ScriptCall to_call(const CheckArguments& arguments, std::vector<std::string> words);

// What `work` throws becomes the error, or the interrupt, of `results`.
void record_errors(Results& results, const std::function<void()>& work);

// Before any work. Throws BadScenario.
void require_places(const ReportFiles& files);

void write_report(ReportKind kind, const std::string& path, Results& results,
                  const std::function<std::string()>& format);

// One that cannot be written becomes an error of `results`, and the others are still written.
void write_reports(const ReportFiles& files, Results& results, const DoctorReport* report = nullptr);

using Preparation = std::function<Suite()>;

// On rank 0, checks what `prepare` returns and writes the reports. The other ranks host workers for it.
int check_and_report(const CheckArguments& arguments, const Preparation& prepare);

}  // namespace dpcheck
