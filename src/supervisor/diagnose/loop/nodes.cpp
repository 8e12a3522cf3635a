// A script that fails because its ranks are on several nodes: each has its own GPUs and its own /tmp.
#include <fmt/format.h>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

bool gets_past(ScriptRunner& runner, const Failure& failure, std::optional<RepairKind> repair) {
  Trial trial = with_steps(runner.watched(), std::max(failure.step, 0) + 1);
  if (repair) trial.repairs.insert(*repair);
  if (trial.has(repair::kAllGpus) && trial.devices == Devices::real) trial.devices = Devices::virtual_gpu;
  const std::optional<Failure> again = runner.run(trial).failure;
  return !again || (again->step > failure.step && again->where != failure.where);
}

}  // namespace

bool explain_by_nodes(ScriptRunner& runner, const std::vector<std::string>& accept, ScenarioResult& result) {
  const std::optional<Failure> failure = runner.first_run().run.failure;
  if (runner.nodes() < 2 || !failure || failure->kind != Failure::Kind::exception) return false;
  Finding finding{.where = failure->where,
                  .evidence = {"raised: " + first_line(failure->message)},
                  .replica = failure->replica,
                  .traceback = failure->traceback,
                  .raised = true};
  CheckId check = CheckId::devices;
  std::string confirmation;
  if (gets_past(runner, *failure, repair::kAllGpus)) {
    finding.code = kTensorOnOtherGpu.name();
    finding.message = "a rank asks for a GPU that its node does not have";
    finding.fix = "choose the GPU by the local rank, `LOCAL_RANK`, and not by the rank in the whole job";
    confirmation = "with a GPU for every rank of the job on each node, it gets past this";
  } else if (gets_past(runner, *failure, repair::kSharedFolders)) {
    check = CheckId::file_order;
    finding.code = kFileRace.name();
    finding.message = "a rank needs a file that only another node has";
    finding.fix = "write it to a disk that all nodes share, or on local rank 0 of every node";
    confirmation = "with one /tmp and /dev/shm for all nodes, it gets past this";
  } else {
    return false;
  }
  // The control: a failure that does not come back was mended by nothing.
  if (gets_past(runner, *failure, std::nullopt)) return false;
  Loop{runner, result, accept}.report(check, finding, confirmation);
  result.blocked = "the script does not run on several nodes, so what lies behind that was not checked";
  result.require_updates();
  return true;
}

}  // namespace dpcheck
