#include "supervisor/diagnose/split/wordings.h"

namespace dpcheck {

const Code kMisalignedInputs({.name = "misaligned-inputs", .place = 60, .text = R"entry(
Inputs of different lengths are cut at places that do not correspond.

Each tensor is cut into equal parts by its own length. When one lists owners (documents, graphs) and another lists all
their items (sentences, nodes), a replica gets some owners with the items of others.

Pad the items to `(owners, most items, ...)`, so that all inputs have the same rows, or cut at the owners' boundaries in
a `scatter` of your own.

@@ --strategy dp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, items, counts):
-        groups = items.split(counts.tolist())
+        groups = [row[:count] for row, count in zip(items, counts, strict=True)]
         return super().forward(torch.stack([group.sum(0) for group in groups]))


 def model():
     return Net(3, 2)


 def batches():
-    yield torch.randn(10, 3), torch.tensor([1, 2, 3, 4])
+    yield torch.randn(4, 4, 3), torch.tensor([1, 2, 3, 4])
)entry"});

const SplitWording kFlatTable{
    kMisalignedInputs, "{0} has entries of all rows in one run, and is not cut where the rows are",
    "pad {0} to one entry for each row, and flatten it inside forward", "{0} cut where `{1}` says that a row begins"};

}  // namespace dpcheck
