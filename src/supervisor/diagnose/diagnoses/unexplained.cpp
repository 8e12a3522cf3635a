// A wrong confident name is worse than none, so this only gathers evidence.
#include <fmt/format.h>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kUnexplained({.name = "unexplained", .place = 370, .text = R"entry(
The runs really differ, and no experiment found the cause.

The difference is larger than rounding, and none of the repairs that dpcheck tries removed it. The finding gives what
was observed and does not guess. In the example, a hook stands for a custom kernel whose backward pass is 1% off on any
GPU but the first.

Start from the first tensor that the finding names, and replay its bundle while you simplify the model. Suspect custom
autograd functions, hooks, and code that reads the device or the rank.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
         y = super().forward(x)
-        if x.device.index and y.requires_grad:
-            y.register_hook(lambda gradient: gradient * 1.01)
         return y


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3)
)entry"});

Diagnosis unexplained(const FailedTrial& given) {
  const std::vector<JudgedTensor>& differences = given.outcome.differences;
  const bool raises_first = given.outcome.raises() && given.failure().step <= given.step();
  Finding finding{.code = kUnexplained.name(),
                  .where = given.place(),
                  .fix = "no experiment established the cause; start from the evidence above",
                  .replica = given.failure().replica,
                  .traceback = given.failure().traceback};
  if (raises_first || differences.empty()) {
    finding.message =
        given.outcome.raises() ? first_line(given.failure().message) : "the ranks end the step unlike each other";
  } else {
    finding.subject = differences.front().error.name;
    finding.message = describe_tensor(differences.front().error) + " differs from the reference";
  }
  if (!given.on_replicas()) return Diagnosis{{finding}};

  Trial series = given.on_one_gpu();
  series.wrapping = Wrapping::series;
  series.gpus = given.trial.gpus;
  series.repairs = given.trial.repairs;
  series.plan = given.trial.plan;
  try {
    const bool split_agrees = given.assess(series).agrees();
    finding.evidence.emplace_back(
        split_agrees ? "the same shards agree when they run one after another, so the cause lies in the replicas"
                     : "the same shards fail when they run one after another, so the cause lies in the split");
    const Divergence first = given.runner().experiment(FindDivergence{series});
    if (!split_agrees && first.found)
      finding.related.push_back({first.where, fmt::format("`{}` is the first operator that differs", first.operation)});
  } catch (const CannotCheck&) {
    finding.evidence.emplace_back("the same shards could not be run one after another");
  }
  return Diagnosis{{finding}};
}

}  // namespace dpcheck
