// What the CPU allows and cuDNN does not.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kCudnnRestriction({.name = "cudnn-restriction", .place = 260, .text = R"entry(
An RNN is used in a way that works on the CPU and not in cuDNN.

cuDNN's RNNs keep nothing for a backward pass in eval mode, have no second derivative, and need a contiguous initial
state.

Keep the RNN in training mode, with its dropout at 0 if need be. Call `.contiguous()` on the state. For a second
derivative, run that RNN under `torch.backends.cudnn.flags(enabled=False)`.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.GRU):
     def forward(self, x, state):
-        return super().forward(x, state.transpose(0, 1))[0]
+        return super().forward(x, state.transpose(0, 1).contiguous())[0]


 def model():
     return Net(3, 5, num_layers=2, batch_first=True)


 def batches():
     yield torch.randn(8, 4, 3), torch.randn(8, 2, 5)
)entry"});

namespace {

std::optional<Diagnosis> suit_cudnn(const FailedTrial& given) {
  if (!given.raised() || given.trial.devices == Devices::cpu || given.trial.has(repair::kWithoutCudnn))
    return std::nullopt;
  // Recurrent layers are all that virtual GPUs take to cuDNN.
  if (!is_real(given.trial.devices) && !given.outcome.run.any(&Observation::used_rnn)) return std::nullopt;
  const Trial without = given.trial.with(repair::kWithoutCudnn);
  const Outcome plain{given.watch(without)};
  // Another kernel may word the same error differently, or meet it a line later.
  const bool same_line = plain.run.failure && plain.run.failure->where == given.failure().where;
  if (same_line || !plain.moved_on_from(given.outcome)) return std::nullopt;
  // The control: a rerun that is only watched in the same way must still fail.
  if (Outcome{given.watch(given.trial)}.moved_on_from(given.outcome)) return std::nullopt;

  const Trial suited = given.trial.with(repair::kSuitCudnn);
  const Outcome changed{given.watch(suited)};
  std::vector<Event> changes = changed.run.events(Event::Kind::rnn_for_cudnn);
  Finding finding{.code = kCudnnRestriction.name(), .where = given.place()};
  if (given.trial.has(repair::kSuitCudnn) || changes.empty() || !changed.moved_on_from(given.outcome)) {
    finding.message = "cuDNN refuses what the CPU does here, such as a second derivative through an RNN";
    finding.fix = "run that layer's forward under `torch.backends.cudnn.flags(enabled=False)`";
    finding.repair = "cuDNN turned off";
    if (const auto rnns = plain.run.events(Event::Kind::rnn); subjects_of(rnns).size() == 1) {
      finding.subject = rnns[0].subject;
      finding.related.push_back({std::exchange(finding.where, rnns[0].where), "it shows here"});
    }
    return Diagnosis{{finding}, without};
  }
  // State is refused in the call itself, and eval mode only in backward.
  const auto at_failure = std::ranges::find(changes, finding.where, &Event::where);
  const Event& change = at_failure != changes.end() ? *at_failure : changes.front();
  const std::string rnn = quoted_or(change.subject, "the RNN");
  finding.where = change.where;
  finding.subject = change.subject;
  if (change.detail == "eval") {
    finding.message =
        fmt::format("backward goes through {}, which ran in eval mode, and cuDNN then keeps nothing for it", rnn);
    finding.fix = "leave the RNN in training mode, and set its `dropout` to 0 if it is to be deterministic";
    finding.repair = rnn + " in training mode";
  } else {
    finding.message = fmt::format("the initial state of {} is not contiguous, which cuDNN requires", rnn);
    finding.fix = "call `.contiguous()` on the state inside forward";
    finding.repair = "the state made contiguous";
  }
  return Diagnosis{{finding}, suited};
}

const Experiment kSuitCudnnExperiment(Stage::arguments, 40, suit_cudnn);

}  // namespace

}  // namespace dpcheck
