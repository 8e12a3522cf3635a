// Collectives in the forward pass that autograd cannot see: give them the gradient that they lack.
#include <fmt/format.h>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kCollectiveWithoutGradient({.name = "collective-without-gradient", .place = 230, .text = R"entry(
The loss depends on a collective that autograd does not follow.

The functions of `torch.distributed` move values and record no backward pass. The loss is right, but the gradient that
one rank's loss owes to another rank's rows is never sent.

Use the collective of the same name from `torch.distributed.nn.functional`, which has a backward pass.

@@ --strategy ddp
 import torch
 import torch.distributed as dist
+import torch.distributed.nn.functional
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
     y = model(batch.to(device))
     centre = y.mean(0) / dist.get_world_size()
-    dist.all_reduce(centre)
+    centre = torch.distributed.nn.functional.all_reduce(centre)
     return (y * centre).tanh().mean()
)entry"});

namespace {

// The loss is right, so the forward pass is, and something is missing on the way back.
bool only_gradients_differ(const FailedTrial& given) {
  return given.on_ranks() && !given.outcome.differences.empty() &&
         given.outcome.differences.front().error.role == TensorRole::gradient;
}

Finding finding_at(const Event& event, const std::string& operation, const std::string& subject) {
  return {.code = kCollectiveWithoutGradient.name(),
          .message = fmt::format("`{}` passes no gradient back, so {} misses what the other ranks' losses owe it",
                                 operation, quoted_or(subject, "its input")),
          .where = event.where,
          .subject = subject,
          .fix = fmt::format(
              "use `torch.distributed.nn.functional.{}`, whose backward sums the gradients over the ranks", operation),
          .repair = "a gradient through the " + operation};
}

std::optional<Diagnosis> differentiate_collectives(const FailedTrial& given) {
  // A script may scale each rank's loss as it likes, and so its loss says nothing.
  const bool differs =
      given.is_script() ? given.on_ranks() && !given.outcome.differences.empty() : only_gradients_differ(given);
  if (!differs || given.trial.has(repair::kDifferentiableCollectives)) return std::nullopt;
  const std::vector<Event> blind = given.watch(given.trial).events(Event::Kind::blind_collective);
  const Trial trial = given.trial.with(repair::kDifferentiableCollectives);
  if (blind.empty() || !given.helps(trial)) return std::nullopt;
  return Diagnosis{{finding_at(blind.front(), blind.front().detail, blind.front().subject)}, trial};
}

// Under no_grad, or inside a custom Function, no gradient can be added. Then only elimination speaks.
std::optional<Diagnosis> blind_collective(const FailedTrial& given) {
  if (!only_gradients_differ(given)) return std::nullopt;
  Trial by_hand = given.trial;
  by_hand.wrapping = Wrapping::series;
  const std::vector<Event> blind = given.watch(by_hand).events(Event::Kind::blind_collective);
  if (blind.empty() || !given.judge.assess(given.trial, Against::series).agrees()) return std::nullopt;
  return Diagnosis{.findings = {finding_at(blind.front(), blind.front().detail, blind.front().subject)},
                   .repaired = given.trial,
                   .against_series = true,
                   .tentative = true};
}

const Experiment kDifferentiateCollectivesExperiment(Stage::split, 60, differentiate_collectives);
const Experiment kDifferentiateShardedCollectivesExperiment(Stage::sharded, 55, differentiate_collectives);
const Experiment kBlindCollectiveExperiment(Stage::elimination, 10, blind_collective);

}  // namespace

}  // namespace dpcheck
