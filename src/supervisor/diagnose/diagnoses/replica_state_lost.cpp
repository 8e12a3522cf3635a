// State that forward writes: let it last as it would on one GPU, or take it out of the comparison.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kReplicaStateLost({.name = "replica-state-lost", .place = 170, .may_be_intended = true, .text = R"entry(
What `forward` writes to the module does not survive.

DataParallel makes new replicas for each call, so an attribute assigned in `forward` is thrown away, and a buffer
changed in place keeps the first shard's change alone. DDP replaces every rank's buffers with rank 0's before a call.

Return the value from `forward` and store it in the training step. Under DDP, all-reduce a statistic before it goes into
a buffer.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     penalty = 0.0

     def forward(self, x):
         y = super().forward(x)
-        self.penalty = y.abs().mean()
-        return y
+        return y, y.abs()


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
-    y = model(batch.to(device))
-    return y.square().mean() + model.module.penalty
+    y, penalties = model(batch.to(device))
+    return y.square().mean() + penalties.mean()
)entry"});

namespace {

std::optional<Diagnosis> lost_state(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.has_right_forward()) return std::nullopt;
  const Trial trial = given.trial.with(given.on_replicas() ? repair::kKeepState : repair::kHoldState);
  if (trial == given.trial || !given.helps(trial)) return std::nullopt;

  std::vector<Event> writes = given.watch(given.on_one_gpu()).events(Event::Kind::state_written);
  // DDP's broadcast writes to buffers too.
  if (given.on_ranks())
    std::ranges::stable_partition(writes, [call = given.place()](const Event& write) { return write.where != call; });
  std::ranges::stable_partition(writes, [&](const Event& write) {
    return std::ranges::any_of(given.outcome.differences,
                               [&](const JudgedTensor& one) { return one.error.name == write.subject; });
  });
  const Event write = writes.empty() ? Event{.where = given.place()} : writes.front();
  const std::string state = writes.empty() ? "the module's state" : quoted_list(subjects_of(writes));
  return Diagnosis{
      {{.code = kReplicaStateLost.name(),
        .message = fmt::format(
            fmt::runtime(
                given.on_replicas()
                    ? "what forward writes to {} is thrown away with the replica, or comes from the first shard alone"
                    : "each rank updates {} from its own rows, and only rank 0's lasts"),
            state),
        .where = write.where,
        .subject = write.subject,
        .fix = given.on_replicas() ? "return the value from forward, and update `model.module` in the step"
                                   : "all_reduce the statistic before the update, so that every rank writes the same",
        .repair = given.on_replicas() ? "the state that one GPU would have left" : "the state held fixed"}},
      trial};
}

const Experiment kLostStateExperiment(Stage::split, 50, lost_state);

}  // namespace

}  // namespace dpcheck
