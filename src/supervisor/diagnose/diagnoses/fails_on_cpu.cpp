// A model that fails where its reference should be computed.
#include <fmt/format.h>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kFailsOnCpu({.name = "fails-on-cpu", .place = 300, .text = R"entry(
The step raises on the CPU too, so the GPUs are not the cause.

A GPU often reports an id or a label out of range as a device-side assert or a cuDNN error, at some later line. The
finding shows the error that the CPU gives for the same batch, at the line that caused it.

Correct the error that is shown, then check again: nothing behind it could be compared.

@@ --strategy dp
 import torch
 from torch import nn


 def model():
-    return nn.Embedding(3, 2)
+    return nn.Embedding(4, 2)


 def batches():
     yield torch.tensor([0, 1, 2, 3])
)entry"});

namespace {

std::optional<Diagnosis> fails_on_cpu(const FailedTrial& given) {
  if (!given.raised() || given.against != Against::nothing || given.trial.wrapping != Wrapping::whole)
    return std::nullopt;
  // The reference may be on a virtual GPU, which has rules that the CPU has not.
  Trial on_cpu = given.trial;
  on_cpu.devices = Devices::cpu;
  if (!given.runner().description().has_wrap && !given.judge.run_kept(on_cpu).failure) return std::nullopt;
  const Failure failure = given.failure();
  Finding finding{
      .code = kFailsOnCpu.name(),
      .message = (given.is_script() ? "it fails on one device as well: " : "it fails on the CPU as well: ") +
                 first_line(failure.message),
      .where = failure.where,
      .fix =
          "this has nothing to do with several GPUs, although a GPU may report it far less clearly; fix "
          "this error first",
      .traceback = failure.traceback};
  for (const Event& event : given.watch(given.trial).events(Event::Kind::bad_index)) {
    finding.subject = event.subject;
    finding.evidence.push_back(fmt::format("{} {}", quoted_or(event.subject, "the index"), event.detail));
  }
  return Diagnosis{{finding}};
}

const Experiment kFailsOnCpuExperiment(Stage::arguments, 50, fails_on_cpu);

}  // namespace

}  // namespace dpcheck
