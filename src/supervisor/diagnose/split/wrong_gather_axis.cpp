#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kWrongGatherAxis({.name = "wrong-gather-axis", .place = 100, .text = R"entry(
An output is joined along an axis that does not hold its rows.

The replicas' outputs are concatenated along the wrapper's axis, 0 by default. If that axis holds layers, time, or time
flattened together with rows, the result has the wrong shape, or the right shape in the wrong order.

Return each tensor with its rows on the wrapper's axis, and transpose or flatten it after the call.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.GRU):
     def forward(self, x):
         _, state = super().forward(x)
-        return state
+        return state.transpose(0, 1)


 def model():
     return Net(3, 5, num_layers=2, batch_first=True)


 def batches():
     yield torch.randn(8, 4, 3)
)entry"});

const SplitWording kOtherGatherAxis{
    kWrongGatherAxis, "the rows of {0} lie along axis {1}, and the wrapper joins another",
    "return {0} with its rows first, and transpose it back in the step", "{0} joined along axis {1}"};

const SplitWording kFlattenedOutput{
    kWrongGatherAxis, "{0} has its rows flattened behind time, so joining the replicas' parts reorders it",
    "return {0} with its batch axis, and flatten it in the step", "{0} joined step by step"};

}  // namespace dpcheck
