// A step that never calls DataParallel agrees with the reference, on one GPU.
#include <fmt/format.h>

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

const Code kWrapperBypassed({.name = "wrapper-bypassed", .place = 150, .text = R"entry(
The step goes around DataParallel, so one GPU does all the work.

Only a call of the wrapper splits the batch. Other methods are reached through `model.module`, which is the original on
the first GPU. The result is correct, and the other GPUs are idle.

Call the wrapper, and have `forward` do the work or dispatch to the method that does.

@@ --strategy dp
 import torch
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
-    return model.module(batch.to(device)).square().mean()
+    return model(batch.to(device)).square().mean()
)entry"});

namespace {

std::optional<Diagnosis> bypassed_wrapper(const FailedTrial& given) {
  if (!given.on_replicas() || !given.outcome.bypassed) return std::nullopt;
  const std::vector<Event> uses = given.watch(given.trial).events(Event::Kind::bypass);
  const Event use = uses.empty() ? Event() : uses.front();
  Diagnosis diagnosis{
      {{.code = kWrapperBypassed.name(),
        .message = fmt::format("the step calls {} and never the wrapper, so only the first GPU works",
                               use.subject.empty() ? "the module's parts" : "the module's own `" + use.subject + "`"),
        .where = use.where,
        .subject = use.subject,
        .fix = "only `forward` is split: move this work into `forward`, and call the wrapped model itself",
        .repair = fmt::format("`{}` called through the wrapper", use.subject)}}};
  if (!use.subject.empty() && !given.trial.has(repair::kEntry))
    diagnosis.repaired = given.trial.with({repair::kEntry, use.subject});
  return diagnosis;
}

const Experiment kBypassedWrapperExperiment(Stage::wrapper, 10, bypassed_wrapper);

}  // namespace

}  // namespace dpcheck
