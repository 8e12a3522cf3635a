// A replica's weights are plain tensors, which parameters() does not list. Let it list them.
#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

const Code kReplicaParametersEmpty({.name = "replica-parameters-empty", .place = 160, .text = R"entry(
`forward` asks for `parameters()`, and a replica has none.

A replica's weights are copies that autograd tracks, held as plain attributes. `next(self.parameters())` raises
`StopIteration` there, and a sum over `self.parameters()` is zero with no error.

Take the device and dtype from an input or a named weight. Compute penalties on the weights outside the wrapper.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
-        return super().forward(x.to(next(self.parameters()).dtype))
+        return super().forward(x.to(self.weight.dtype))


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3)
)entry"});

namespace {

std::optional<Diagnosis> replica_parameters(const FailedTrial& given) {
  if (!given.on_replicas() || given.trial.has(repair::kReplicaParameters)) return std::nullopt;
  const std::vector<Event> listed = given.watch(given.trial).events(Event::Kind::parameters_listed);
  const Trial trial = given.trial.with(repair::kReplicaParameters);
  if (listed.empty() || !given.helps(trial)) return std::nullopt;
  return Diagnosis{
      {{.code = kReplicaParametersEmpty.name(),
        .message = "`parameters()` is empty inside a replica",
        .where = listed.front().where,
        .subject = listed.front().subject,
        .fix = "name the weights themselves (`self.layer.weight`), take the device and dtype from the input, and add "
               "penalties in the step, from `model.module`",
        .repair = "the replica's weights listed",
        .replica = listed.front().replica}},
      trial};
}

const Experiment kReplicaParametersExperiment(Stage::wrapper, 20, replica_parameters);

}  // namespace

}  // namespace dpcheck
