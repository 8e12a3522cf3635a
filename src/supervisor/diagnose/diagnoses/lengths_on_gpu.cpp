// An argument that the wrapper has moved to the GPU, and that is needed on the CPU.
#include <fmt/format.h>

#include "supervisor/diagnose/rescue.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kLengthsOnGpu({.name = "lengths-on-gpu", .place = 120, .text = R"entry(
The lengths given to `pack_padded_sequence` are on a GPU.

Packing reads its lengths on the host. The wrapper moves every tensor argument to a GPU, so keeping them on the CPU in
the training loop does not help.

Call `lengths.cpu()` inside `forward`, where you pack.

@@ --strategy dp
 import torch
 from torch import nn
 from torch.nn.utils.rnn import pack_padded_sequence


 class Net(nn.GRU):
     def forward(self, x, lengths):
-        packed = pack_padded_sequence(x, lengths, batch_first=True)
+        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True)
         return super().forward(packed)[1][0]


 def model():
     return Net(3, 5)


 def batches():
     yield torch.randn(4, 6, 3), torch.tensor([6, 5, 3, 2])
)entry"});

namespace {

constexpr const char* kLengthsFix =
    "call `.cpu()` on the lengths inside forward, since the wrapper moves every tensor argument to its GPU";

// Code that hands a tensor to NumPy fails outside any operator.
std::optional<Diagnosis> keep_argument_on_cpu(const FailedTrial& given) {
  for (const std::string& path : subjects_of(given.watch(given.trial).events(Event::Kind::argument_moved))) {
    Trial trial = given.trial;
    if (!trial.repairs.insert({repair::kKeepOnCpu, path}).second) continue;
    const Outcome outcome = given.assess(trial);
    if (!outcome.moved_on_from(given.outcome) ||
        (outcome.run.failure && outcome.run.failure->where == given.failure().where))
      continue;
    // It is no repair if the argument now fails in some earlier line.
    const Location now = outcome.run.failure.value_or(Failure()).where;
    if (now.function == given.failure().where.function && now.line < given.failure().where.line) continue;
    return Diagnosis{{{kLengthsOnGpu.name(),
                       fmt::format("`{}` is needed on the CPU, and the wrapper has moved it to the GPU", path),
                       given.place(),
                       path,
                       {},
                       kLengthsFix,
                       fmt::format("`{}` left on the CPU", path)}},
                     trial};
  }
  return std::nullopt;
}

std::optional<Diagnosis> move_lengths(const FailedTrial& given) {
  if (!given.raised() || given.trial.devices == Devices::cpu) return std::nullopt;
  const auto rescued = rescue_with(given, repair::kLengthsToCpu);
  const auto events = rescued ? rescued->run.events(Event::Kind::lengths_on_gpu) : std::vector<Event>();
  if (!rescued || events.empty())
    return given.trial.wrapping == Wrapping::whole ? keep_argument_on_cpu(given) : std::nullopt;
  return Diagnosis{{from_events(events, given, kLengthsOnGpu, kLengthsFix, "moved to the CPU")}, rescued->trial};
}

const Experiment kMoveLengthsExperiment(Stage::arguments, 20, move_lengths);

}  // namespace

}  // namespace dpcheck
