// The results of a check, which every kind of report prints.
#pragma once

#include <functional>

#include "os/descriptor.h"
#include "os/fence/refusal.h"
#include "protocol/observation.h"
#include "supervisor/diagnose/checks.h"
#include "supervisor/diagnose/finding.h"
#include "supervisor/input/scenario.h"
#include "supervisor/workers/file_changes.h"

namespace dpcheck {

enum class Verdict { consistent, inconsistent, inconclusive };

// A tensor where it came closest to its bound, or went furthest past it.
struct TensorMargin {
  std::string name;
  double excess = 0;     // its error over its bound; infinite with a mismatch
  std::string mismatch;  // "missing", "wrong shape": a difference that has no size
};

constexpr size_t kMostMargins = 16;

// One rung of the ladder.
struct RunResult {
  enum class Status { ok, failed, skipped };
  std::optional<StrategyKind> strategy;  // none on one device
  Devices devices = Devices::cpu;
  int gpus = 1;
  Status status = Status::ok;
  std::string transport;
  bool cudnn = false;
  std::string reason;  // why it was skipped
  std::vector<int64_t> shard_rows;
  std::vector<int64_t> peak_bytes;  // of each GPU
  std::string worst_tensor;
  double worst_excess = 0;            // its error, as a share of its bound
  std::vector<TensorMargin> tensors;  // worst first, `kMostMargins` at most
};

// What a pass has covered.
struct Coverage {
  int batches = 0;
  int batches_scanned = 0;
  int hard_splits = 0;
  int outputs = 0;
  int gradients = 0;
  int buffers = 0;
  bool has_padding = false;
  bool widths_differed = false;
  double smallest_error = 0;                // relative, in the least sensitive gradient or output
  std::vector<std::string> zero_gradients;  // in every step, so that their agreement shows little
};

// Which rows of its training data each rank of a script gets in the first epoch.
struct RowsSeen {
  int64_t size = 0;
  std::vector<std::vector<int64_t>> by_rank;
};

struct ScenarioResult {
  ScenarioFile file;
  std::vector<RunResult> runs;
  std::vector<Finding> findings;
  std::vector<Descriptor> batches;  // for each finding, a record of its shrunk batches, if it has any
  std::vector<std::string> expect;
  Coverage coverage;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  std::vector<std::string> doubts;       // why it is inconclusive
  Checks checks;                         // of a script
  std::vector<std::string> not_checked;  // besides the checks that were skipped
  std::vector<Location> not_reached;
  RowsSeen rows_seen;
  bool fail_on_warnings = true;
  std::string blocked;  // where the search for further faults ended early
  bool unreadable = false;
  bool ran_short = false;  // of memory, perhaps only because other scenarios had it
  std::string torch_version;
  std::vector<std::string> other_models;  // of the same plugin
  double seconds = 0;
  std::function<void(const Finding&)> announce;  // if set, it is told of each finding as that is added

  // A finding that another check has shown already is not added. Returns its place.
  int add(const Finding& finding);
  bool has(const Finding& finding) const;

  Verdict verdict() const;
  // The report's sentences.
  std::vector<std::string> checked() const { return checks.texts(Claim::Status::held); }
  std::vector<std::string> left_unchecked() const;
  // A script passes only if its updates were compared. Otherwise, and without a finding that fails it, this says why
  // not.
  void require_updates();
  std::vector<std::string> missing_expected() const;

  // Errors first, unless they lie behind a warning.
  void order_findings();
  // Neither accepted nor expected, and severe enough to fail.
  bool is_unexpected(const Finding& finding) const;

  // 0 to 3, as the command's.
  int status() const;
};

struct Results {
  std::vector<ScenarioResult> scenarios;
  std::vector<Gpu> gpus;
  int world = 1;
  int64_t seed = 0;
  FileChanges files;  // by a script
  std::vector<RefusedSend> refused;
  int not_run = 0;
  bool interrupted = false;
  std::string error;  // that ended the whole run
  int error_status = 0;
  std::function<void(const Finding&)> announce;  // for a script's result

  int exit_status() const;
};

std::string strategy_name(const RunResult& run);  // "single" on one device
std::string severity_of(const Finding& finding);
std::string to_string(Verdict verdict);
std::string to_string(RunResult::Status status);

}  // namespace dpcheck
