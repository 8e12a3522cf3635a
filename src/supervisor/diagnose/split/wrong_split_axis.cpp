#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kWrongSplitAxis({.name = "wrong-split-axis", .place = 20, .text = R"entry(
An input is cut along an axis that does not hold its rows.

The wrapper cuts every tensor along one axis, 0 by default. An RNN's state is `(layers, rows, width)` even with
`batch_first=True`, and time-major data is `(time, rows, ...)`, so a replica gets some layers or some time steps of
every row.

Pass the tensor with its rows first and transpose it inside `forward`. If every input and output is time-major, use
`DataParallel(model, dim=1)`.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.GRU):
     def forward(self, x, state):
+        state = state.transpose(0, 1).contiguous()
         return super().forward(x, state)[0]


 def model():
     return Net(3, 5, num_layers=2, batch_first=True)


 def batches():
-    yield torch.randn(8, 4, 3), torch.randn(2, 8, 5)
+    yield torch.randn(8, 4, 3), torch.randn(8, 2, 5)
)entry"});

const SplitWording kOtherSplitAxis{
    kWrongSplitAxis, "the rows of {0} lie along axis {1}, and the wrapper cuts another",
    "pass {0} rows first, and transpose inside forward; if every argument has its rows there, wrap with `dim={1}`; "
    "either way, an RNN's state then needs `.contiguous()`",
    "{0} cut along axis {1}"};

}  // namespace dpcheck
