#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kIndexOutOfShard({.name = "index-out-of-shard", .place = 10, .text = R"entry(
Positions in a shard and in the whole batch are mixed up.

DataParallel cuts an index tensor like any other, but leaves its values alone. A replica numbers its rows from zero, so
the lookup raises, or reads another row if the index is clamped or happens to fit. Under DDP it is the other way
round: each rank's `arange` starts at zero, though it numbers rows or positions that were gathered from all.

Apply the indices outside the wrapper, compute them inside `forward`, or make them relative to their own row. Under DDP,
add the rank's offset.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
-    def forward(self, x, order):
-        return super().forward(x)[order]
+    def forward(self, x):
+        return super().forward(x)


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3), torch.arange(8).flip(0)


 def step(model, batch, device):
     x, order = (part.to(device) for part in batch)
-    return model(x, order).square().mean()
+    return model(x)[order].square().mean()
)entry"});

const SplitWording kWholeBatchIndex{
    kIndexOutOfShard, "{0} holds places in the whole batch, but each replica has only its own shard",
    "make {0} relative to its own row and add the offsets inside forward, or compute it there",
    "{0} renumbered for each shard"};

}  // namespace dpcheck
