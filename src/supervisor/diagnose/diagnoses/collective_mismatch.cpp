// Ranks that did not meet: say where each was, and leave out the collective that only some of them call.
#include <fmt/format.h>

#include <ranges>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

const Code kCollectiveMismatch({.name = "collective-mismatch", .place = 220, .text = R"entry(
The ranks do not make the same collective calls in the same order.

Collectives are paired by their order alone, and DDP's backward pass makes some too. When a branch on the rank or on its
data adds or skips one, a real job hangs until its timeout or mixes unrelated tensors. The finding gives each rank's
call and line.

Make every rank call every collective, and branch only on what is done with the result. To skip a batch, agree on that
with an all-reduce first.

@@ --strategy ddp
 import torch
 import torch.distributed as dist
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
     loss = model(batch.to(device)).square().mean()
-    if dist.get_rank() == 0:
-        dist.all_reduce(loss.detach().clone())
+    dist.all_reduce(loss.detach().clone())
     return loss
)entry"});

namespace {

std::optional<Diagnosis> unmet_collective(const FailedTrial& given) {
  if (!given.raised(Failure::Kind::collective)) return std::nullopt;
  if (given.is_script()) return explain_parting(given);
  Finding finding{
      .code = kCollectiveMismatch.name(),
      .message = "the ranks do not call the same collective, which NCCL answers with a hang or with wrong numbers",
      .where = given.failure().where,
      .fix =
          "every rank must make the same collectives, in the same order and of the same size; under `if rank == 0`, "
          "only print or save, and evaluate through `model.module`"};
  std::vector<std::pair<int, CollectiveCall>> suspects;
  for (int rank = 0; rank < std::ssize(given.outcome.run.ranks); ++rank) {
    const CollectiveCall call = given.outcome.run.ranks[rank].unmet.value_or(CollectiveCall());
    const std::string place = call.where.known() ? fmt::format(" at line {}", call.where.line) : "";
    finding.evidence.push_back(call.operation.empty()
                                   ? fmt::format("rank {} has finished its step", rank)
                                   : fmt::format("rank {} calls {}({}){}{}", rank, call.operation, call.arguments,
                                                 call.in_backward ? " in backward" : "", place));
    if (call.where.known() && !call.in_backward) suspects.emplace_back(rank, call);
  }
  for (const auto& [rank, call] : suspects | std::views::reverse) {
    Trial trial = given.trial;
    if (!trial.repairs.insert({repair::kSkipCollective, "", call.where}).second) continue;
    finding.where = call.where;
    finding.subject = call.operation;
    finding.replica = rank;
    const Outcome after = given.assess(trial);
    if (after.run.failure && after.run.failure->step <= given.failure().step) continue;
    // Leaving the collective out may change the step's result, so only the hang must go.
    if (!after.agrees()) return Diagnosis{{finding}};
    finding.repair = fmt::format("this {} left out", call.operation);
    return Diagnosis{{finding}, trial};
  }
  return Diagnosis{{finding}};
}

const Experiment kUnmetCollectiveExperiment(Stage::wrapper, 50, unmet_collective);

}  // namespace

}  // namespace dpcheck
