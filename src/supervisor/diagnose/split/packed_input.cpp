#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kPackedInput({.name = "packed-input", .place = 50, .text = R"entry(
A PackedSequence is passed to DataParallel.

A `PackedSequence` is a named tuple, so its fields are cut one by one. Its data is ordered by time step, and no slice of
it is a set of whole sequences.

Pass the padded tensor and the lengths, and pack inside `forward`.

@@ --strategy dp
 import torch
 from torch import nn
 from torch.nn.utils.rnn import pack_padded_sequence


 class Net(nn.GRU):
-    def forward(self, packed):
+    def forward(self, x, lengths):
+        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True)
         return super().forward(packed)[1][0]


 def model():
     return Net(3, 5)


 def batches():
     x, lengths = torch.randn(4, 6, 3), torch.tensor([6, 5, 3, 2])
-    yield (pack_padded_sequence(x, lengths, batch_first=True),)
+    yield x, lengths
)entry"});

const SplitWording kPackedArgument{
    kPackedInput, "{0} is a PackedSequence, whose fields the wrapper cuts as if they were rows",
    "pass the padded tensor and its lengths, and pack inside forward", "{0} unpacked, cut by row and packed again"};

}  // namespace dpcheck
