#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kUnsplitInput({.name = "unsplit-input", .place = 30, .text = R"entry(
Every replica gets all of a per-row list or object.

Only tensors are cut, alone or inside tuples, lists and dicts. A list of numbers, a NumPy array or an object of your own
class reaches each replica entire, and no longer lines up with the replica's rows.

Pass per-row data as tensors, and replace a batch class with a dict or a named tuple.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x, scales):
         return torch.stack([row * scales[i] for i, row in enumerate(super().forward(x))])


 def model():
     return Net(3, 2)


 def batches():
-    yield torch.randn(4, 3), [1.0, 2.0, 3.0, 4.0]
+    yield torch.randn(4, 3), torch.tensor([1.0, 2.0, 3.0, 4.0])
)entry"});

const SplitWording kNotCutByRow{kUnsplitInput,
                                "{0} has something for every row, but the wrapper does not cut it by row",
                                "pass {0} as tensors with their rows first, alone or in a tuple or dict; lengths then "
                                "arrive on the GPU, so pack with `lengths.cpu()`",
                                "{0} cut by row"};

}  // namespace dpcheck
