#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kSharedInputSplit({.name = "shared-input-split", .place = 40, .text = R"entry(
A tensor that all rows share is cut as if it held rows.

The wrapper cannot tell an attention mask, an adjacency matrix or a lookup table from per-row data, and gives each
replica a slice of it. A 0-dim tensor cannot be cut at all, and raises.

Register the tensor as a buffer, build it inside `forward`, or expand it to one copy for each row. Pass a scalar as a
Python number.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, nodes, edges):
         return edges @ super().forward(nodes)


 def model():
     return Net(3, 2)


 def batches():
-    yield torch.randn(8, 6, 3), torch.rand(6, 6)
+    yield torch.randn(8, 6, 3), torch.rand(6, 6).expand(8, 6, 6)
)entry"});

const SplitWording kCutWithoutRows{
    kSharedInputSplit, "{0} has no batch axis, yet the wrapper cuts it",
    "keep {0} in a buffer, build it inside forward, or expand it to one copy for each row",
    "{0} given whole to every replica"};

}  // namespace dpcheck
