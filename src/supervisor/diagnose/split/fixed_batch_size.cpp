#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kFixedBatchSize({.name = "fixed-batch-size", .place = 70, .text = R"entry(
The model has the size of the whole batch built in.

A reshape, an initial state or a repeated token uses the configured batch size, while a replica or rank holds only its
share of the rows.

Take the number of rows from the input, as `x.size(0)`.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
-        return super().forward(x.view(8, -1))
+        return super().forward(x.view(x.size(0), -1))


 def model():
     return Net(6, 2)


 def batches():
     yield torch.randn(8, 2, 3)
)entry"});

const SplitWording kRowCountArgument{
    kFixedBatchSize, "{0} is the size of the whole batch, and a replica gets fewer rows",
    "take the number of rows from an input inside forward", "{0} set to each shard's rows"};

const SplitWording kWholeBatchOnly{kFixedBatchSize, "forward works only on as many rows as the whole batch has",
                                   "take the number of rows from an input inside forward, as in `x.size(0)`",
                                   "every shard filled up to the batch's size"};

}  // namespace dpcheck
