#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kUngatherableOutput({.name = "ungatherable-output", .place = 110, .text = R"entry(
`forward` returns something that DataParallel cannot join.

Only GPU tensors and `None` can be joined, alone or inside tuples, lists and dicts of the same structure in every
replica. Python numbers, decoded lists, distributions and objects of your own classes cannot.

Return tensors, and build the object or the list from them after the call.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
         scores = super().forward(x)
-        return scores, scores.argmax(1).tolist()
+        return scores, scores.argmax(1)


 def model():
     return Net(3, 4)


 def batches():
     yield torch.randn(8, 3)
)entry"});

const SplitWording kUnjoinable{
    kUngatherableOutput,
    "the wrapper cannot join {0}: it joins only tensors on the GPU, alone or in tuples, lists and dicts",
    "return tensors with their rows first, and build {0} from them in the step", "{0} joined part by part"};

}  // namespace dpcheck
