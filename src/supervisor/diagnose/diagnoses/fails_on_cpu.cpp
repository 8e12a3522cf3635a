// A model that fails where its reference should be computed.
#include <fmt/format.h>

#include <algorithm>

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

// A script that refuses one GPU cannot show its error there. Then neither the rank, nor their number, nor DDP may
// matter.
std::optional<Diagnosis> fails_on_any_ranks(const FailedTrial& given) {
  if (!given.is_script() || !given.on_ranks() || !given.raised()) return std::nullopt;
  const Failure failure = given.failure();
  const auto fails_alike = [&](const TrialRun& run) {
    return run.ranks.size() > 1 && std::ranges::all_of(run.ranks, [&](const Observation& rank) {
             return rank.failure && rank.failure->where == failure.where && rank.failure->message == failure.message;
           });
  };
  if (!fails_alike(given.outcome.run)) return std::nullopt;
  const std::optional<Failure> alone = given.judge.run_kept(given.on_one_gpu()).failure;
  if (!alone || alone->step >= 0 || alone->where == failure.where) return std::nullopt;
  Trial unwrapped = given.trial;
  unwrapped.wrapping = Wrapping::series;
  Trial others = given.on_one_gpu();
  others.feed.deal = Deal::interleaved;
  others.feed.reference_ranks = given.trial.gpus == 2 ? 4 : 2;
  others.devices = Devices::virtual_gpu;
  if (!fails_alike(given.runner().run(unwrapped)) || !fails_alike(given.runner().run(others))) return std::nullopt;
  return Diagnosis{{{.code = kFailsOnCpu.name(),
                     .message = "it fails however many GPUs it has: " + first_line(failure.message),
                     .where = failure.where,
                     .evidence = {fmt::format("every rank has this error, also without DDP, and on {} ranks too",
                                              others.feed.reference_ranks),
                                  "the script refuses one GPU: " + first_line(alone->message)},
                     .fix = "nothing points to several GPUs as the cause; fix this error first",
                     .traceback = failure.traceback}}};
}

const Experiment kFailsOnCpuExperiment(Stage::arguments, 50, fails_on_cpu);
const Experiment kFailsOnAnyRanksExperiment(Stage::elimination, 25, fails_on_any_ranks);

}  // namespace

}  // namespace dpcheck
