// A tensor on another device than the operator that uses it.
#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/rescue.h"
#include "supervisor/diagnose/split/split_findings.h"

namespace dpcheck {

const Code kTensorLeftOnCpu({.name = "tensor-left-on-cpu", .place = 130, .text = R"entry(
A tensor or a layer stays on the CPU when the model moves.

`model.to(device)` moves registered parameters, buffers and submodules. It misses plain tensor attributes, layers kept
in a Python list, and whatever `forward` creates without naming a device.

Create tensors with `device=x.device` or `x.new_zeros(...)`, keep constants with `register_buffer`, and keep layers in
an `nn.ModuleList`.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.GRU):
     def forward(self, x):
-        state = torch.zeros(1, len(x), 5)
+        state = x.new_zeros(1, len(x), 5)
         return super().forward(x, state)[0]


 def model():
     return Net(3, 5, batch_first=True)


 def batches():
     yield torch.randn(8, 4, 3)
)entry"});

const Code kTensorOnOtherGpu({.name = "tensor-on-other-gpu", .place = 140, .text = R"entry(
A replica or rank uses a tensor on a GPU that is not its own.

A replica is a shallow copy with its own parameters and buffers. A stored device, a plain tensor attribute, a bound
method or a closure still leads to the original on the first GPU. Under DDP the usual cause is a literal `cuda:0`.
Replicas that share one card never show this; virtual GPUs do.

Take the device from an input, register constant tensors as buffers, and call methods through `self` instead of storing
them.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
-        return super().forward(x) + torch.arange(2, device="cuda:0")
+        return super().forward(x) + torch.arange(2, device=x.device)


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3)
)entry"});

namespace {

std::optional<Diagnosis> move_strays(const FailedTrial& given) {
  const auto rescued = rescue_with(given, repair::kMoveStrays);
  if (!rescued) return std::nullopt;
  // The wrapper does not move an argument that it does not split. Then the missing split is the cause.
  const auto is_uncut = [](const auto& named) { return named.second.hidden && named.second.how != Cut::How::share; };
  if (given.on_replicas() && given.trial.plan.cuts.empty() && rescued->run.events(Event::Kind::stray_on_cpu).empty() &&
      std::ranges::any_of(search_for(given).plan.cuts, is_uncut)) {
    return std::nullopt;
  }
  Diagnosis diagnosis{{}, rescued->trial};
  if (const auto events = rescued->run.events(Event::Kind::stray_on_cpu); !events.empty()) {
    diagnosis.findings.push_back(from_events(events, given, kTensorLeftOnCpu,
                                             "make it on the input's device (`x.new_zeros(...)`, `device=x.device`); "
                                             "keep a lasting tensor in a buffer, and layers in a ModuleList",
                                             "moved to the GPU"));
  }
  if (const auto events = rescued->run.events(Event::Kind::stray_on_gpu); !events.empty()) {
    diagnosis.findings.push_back(from_events(
        events, given, kTensorOnOtherGpu,
        given.on_ranks() ? "use the rank's own device everywhere, never a fixed index"
                         : "take the device from the input, and reach tensors and layers only as registered members of "
                           "`self`: plain "
                           "attributes, stored bound methods and closures still point to the original on the first GPU",
        "moved to the GPU that uses it"));
  }
  return diagnosis.findings.empty() ? std::nullopt : std::optional(diagnosis);
}

const Experiment kMoveStraysExperiment(Stage::arguments, 10, move_strays);

}  // namespace

}  // namespace dpcheck
