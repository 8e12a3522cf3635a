// A worker that died or stalled: seen, not inferred.
#include <regex>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

const Code kHang({.name = "hang", .place = 350, .text = R"entry(
A run did not finish in time, and no experiment showed why.

The reference finished, and this run was still going at the time limit. Ranks that wait in different collectives are
reported as `collective-mismatch` instead. In the example, a step queues one value and each replica waits for its own.

Look for a lock, a queue or a loop that assumes one call of `forward` for each step. If the run is only slow, raise
`--timeout`.

@@ --strategy dp --timeout 10
 import queue

 import torch
 from torch import nn

 scales = queue.Queue()


 class Net(nn.Linear):
-    def forward(self, x):
-        return super().forward(x) * scales.get()
+    def forward(self, x, scale):
+        return super().forward(x) * scale


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
     scales.put(0.5)
-    return model(batch.to(device)).square().mean()
+    return model(batch.to(device), scales.get()).square().mean()
)entry"});

const Code kCrash({.name = "crash", .place = 360, .text = R"entry(
The process died without a Python exception.

A signal or a call of `exit` ended the worker, usually in native code. In the example, `os.abort()` stands for an
extension that asserts its input has a multiple of 8 rows.

Check what the native code assumes about the shapes, strides and device of its inputs.

@@ --strategy dp
 import os

 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, x):
+        rows = len(x)
+        x = nn.functional.pad(x, (0, 0, 0, -rows % 8))
         if len(x) % 8:
             os.abort()
-        return super().forward(x)
+        return super().forward(x)[:rows]


 def model():
     return Net(3, 2)


 def batches():
     yield torch.randn(8, 3)
)entry"});

namespace {

// Python's fault handler prints the stacks, innermost frame first.
Location place_in_dump(const std::string& dump) {
  static const std::regex frame(R"re(File "([^"\n]{1,1000})", line (\d{1,9}) in (\S{1,200}))re");
  for (std::sregex_iterator found(dump.begin(), dump.end(), frame), end; found != end; ++found) {
    const std::string file = (*found)[1];
    const bool is_library = file.starts_with('<') || file.find("/lib/python3") != std::string::npos ||
                            file.find("/dpcheck/_") != std::string::npos;
    if (!is_library) return {file, std::stoi((*found)[2]), (*found)[3]};
  }
  return {};
}

std::optional<Diagnosis> lost_worker(const FailedTrial& given) {
  const bool hung = given.raised(Failure::Kind::hang);
  if (!hung && !given.raised(Failure::Kind::crash)) return std::nullopt;
  const Failure failure = given.failure();
  return Diagnosis{{{.code = hung ? kHang.name() : kCrash.name(),
                     .message = failure.message,
                     .where = failure.where.known() ? failure.where : place_in_dump(failure.traceback),
                     .fix = hung ? "find what it waits for; if it is only slow, raise --timeout"
                                 : "start from what the process printed last",
                     .replica = failure.replica,
                     .traceback = failure.traceback}}};
}

const Experiment kLostWorkerExperiment(Stage::seen, 10, lost_worker);

}  // namespace

}  // namespace dpcheck
