// Tell DDP that the graph leaves parameters out, or uses them twice.
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kUnusedParameter({.name = "unused-parameter", .place = 200, .text = R"entry(
DDP does not get exactly one gradient for a parameter.

DDP averages a bucket of gradients once all of them have arrived. A layer that is skipped, or whose output is left out
of the loss, keeps its bucket waiting, and the next step raises. A layer used twice under reentrant checkpointing
reports twice.

Remove or freeze a layer that is never used. For one that is used now and then, pass `find_unused_parameters=True`.
Checkpoint with `use_reentrant=False`.

@@ --strategy ddp
 import torch
 from torch import nn


 def model():
     net = nn.Linear(3, 2)
     net.spare = nn.Linear(3, 2)
+    net.spare.requires_grad_(False)
     return net


 def batches():
     return [torch.randn(8, 3) for _ in range(2)]
)entry"});

namespace {

std::optional<Diagnosis> find_unused(const FailedTrial& given) {
  const Outcome& outcome = given.outcome;
  if (!given.on_ranks() || (!outcome.raises() && !outcome.desync)) return std::nullopt;
  Trial by_hand = given.trial;
  by_hand.wrapping = Wrapping::series;
  const TrialRun plain = given.watch(by_hand);
  if (plain.failure && plain.failure->step <= given.step()) return std::nullopt;

  std::vector<std::string> unused;
  Finding finding{.code = kUnusedParameter.name(), .where = given.place()};
  for (size_t rank = 0; rank < plain.ranks.size() && unused.empty(); ++rank) {
    for (const StepSummary& step : plain.ranks[rank].steps) {
      if (unused.empty()) unused = step.without_gradient;
    }
    finding.replica = unused.empty() ? -1 : static_cast<int>(rank);
  }
  // DDP's reduction must finish now. Another error message is not enough.
  const auto mends = [&](const Trial& trial) {
    const Outcome after = given.assess(trial);
    return trial != given.trial && after.desync.value_or(Desync{INT_MAX}).step > given.step() &&
           (!after.run.failure || after.run.failure->step > std::max(given.failure().step, given.step() + 1));
  };
  Trial trial = given.trial.with(repair::kFindUnused);
  if (!unused.empty() && mends(trial)) {
    finding.subject = unused.front();
    finding.message = fmt::format("{} get{} no gradient, and DDP's reduction waits for it", quoted_list(unused),
                                  unused.size() == 1 ? "s" : "");
    finding.fix =
        "remove or freeze what is never used; if it is used only sometimes, pass `find_unused_parameters=True`";
    finding.repair = "`find_unused_parameters=True`";
    for (const Event& made : plain.events(Event::Kind::parameter_defined)) {
      if (made.subject != finding.subject || !made.where.known()) continue;
      finding.related.push_back({std::exchange(finding.where, made.where), "the wrapper is called here"});
      break;
    }
    return Diagnosis{{finding}, trial};
  }
  const std::vector<Event> checkpoints = plain.events(Event::Kind::reentrant_checkpoint);
  trial = given.trial.with(repair::kNoReentry);
  if (!checkpoints.empty() && mends(trial)) {
    finding.message =
        "a reentrant checkpoint hides its parameters from DDP, which then counts them twice or not at all";
    finding.fix =
        "pass `use_reentrant=False` to `checkpoint`; in Transformers, through `gradient_checkpointing_kwargs`";
    finding.repair = "`use_reentrant=False`";
    finding.related.push_back({std::exchange(finding.where, checkpoints.front().where), "it shows here"});
    return Diagnosis{{finding}, trial};
  }
  trial = given.trial.with(repair::kStaticGraph);
  if (!given.raised() || !mends(trial)) return std::nullopt;
  finding.message = "a parameter gets its gradient twice in one backward, and DDP's reduction takes it only once";
  finding.fix = "use parameters only inside forward, or pass `static_graph=True`";
  finding.repair = "`static_graph=True`";
  return Diagnosis{{finding}, trial};
}

const Experiment kFindUnusedExperiment(Stage::wrapper, 40, find_unused);

}  // namespace

}  // namespace dpcheck
