#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kShardPaddedLength({.name = "shard-padded-length", .place = 90, .text = R"entry(
A width depends on the longest row of the shard.

`pad_packed_sequence` and masks built from `lengths.max()` are as wide as the longest row at hand, which differs between
shards. The outputs then cannot be joined, or a mean over time or a last column changes with no error.

Take the width from the padded input: pass `total_length=x.size(1)`, and build masks with `x.size(1)`.

@@ --strategy dp
 import torch
 from torch import nn
 from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


 class Net(nn.GRU):
     def forward(self, x, lengths):
         states, _ = super().forward(pack_padded_sequence(x, lengths.cpu(), batch_first=True))
-        return pad_packed_sequence(states, batch_first=True)[0]
+        return pad_packed_sequence(states, batch_first=True, total_length=x.size(1))[0]


 def model():
     return Net(3, 5)


 def batches():
     yield torch.randn(4, 6, 3), torch.tensor([6, 5, 3, 2])
)entry"});

const SplitWording kNarrowShard{
    kShardPaddedLength, "a width comes from the shard's longest row, not from the batch's",
    "take the width from the padded input: `pad_packed_sequence(..., total_length=x.size(1))`, "
    "masks from `x.size(1)`; divide by each row's own length",
    "every shard as wide as the whole batch"};

}  // namespace dpcheck
