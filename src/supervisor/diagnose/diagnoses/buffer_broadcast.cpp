// Turn off the broadcast of buffers with which DDP begins each forward.
#include <fmt/format.h>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

const Code kBufferBroadcast({.name = "buffer-broadcast", .place = 240, .text = R"entry(
DDP's copying of rank 0's buffers breaks the step.

Before a forward pass, DDP overwrites all buffers in place with rank 0's. That fails if the ranks have resized a buffer
differently. On some versions of torch, a second forward pass also spoils a buffer that the first one saved for
backward.

Give a buffer its final size when the model is built, and join two forward passes into one. If the buffers need no
copying, pass `broadcast_buffers=False`.

@@ --strategy ddp
 import torch
 from torch import nn


 class Net(nn.Linear):
     def forward(self, lengths):
         if lengths.max() >= len(self.table):
             self.table = torch.arange(lengths.max() + 1.0, device=lengths.device)
         return super().forward(self.table[lengths, None].to(self.weight))


 def model():
     net = Net(1, 2)
-    net.register_buffer("table", torch.arange(2.0))
+    net.register_buffer("table", torch.arange(16.0))
     return net


 def batches():
     return [torch.tensor([9, 7, 4, 3])] * 2
)entry"});

namespace {

void blame_second_forward(const TrialRun& run, int step, Finding& finding) {
  TrialRun first = run;
  first.ranks.resize(std::min<size_t>(run.ranks.size(), 1));
  std::vector<Event> calls = first.events(Event::Kind::wrapper_call);
  std::erase_if(calls, [&](const Event& call) { return call.step != step; });
  const std::vector<Event> saved = first.events(Event::Kind::buffer_saved);
  if (calls.size() < 2 || saved.empty()) return;
  finding.subject = saved.front().subject;
  finding.message =
      fmt::format("DDP's broadcast before this forward overwrites {}, which backward needs from the one before",
                  quoted_list(subjects_of(saved)));
  finding.where = calls[1].where;
  finding.related.push_back({saved.front().where, fmt::format("`{}` is saved for backward here", finding.subject)});
}

std::optional<Diagnosis> keep_buffers(const FailedTrial& given) {
  if (!given.on_ranks() || !given.outcome.raises() || given.trial.has(repair::kKeepBuffers)) return std::nullopt;
  // A forward that only some ranks make also stops broadcasting, and is no fault of the buffers.
  std::set<std::string> operations;
  for (const Observation& rank : given.outcome.run.ranks)
    operations.insert(rank.unmet.value_or(CollectiveCall()).operation);
  const bool sizes_differ = given.raised(Failure::Kind::collective);
  if (sizes_differ && operations != std::set<std::string>{"broadcast"}) return std::nullopt;

  Trial trial = given.trial;
  trial.repairs.insert(repair::kKeepBuffers);
  const Outcome kept{given.watch(trial)};
  if (kept.run.failure && kept.run.failure->step <= given.failure().step) return std::nullopt;
  Finding finding{
      .code = kBufferBroadcast.name(),
      .message = sizes_differ
                     ? "the ranks' buffers have grown to different sizes, and DDP broadcasts them before each forward"
                     : "DDP's broadcast before each forward writes to a buffer that cannot take it, or that backward "
                       "still needs",
      .where = given.place(),
      .fix =
          "pass `broadcast_buffers=False`; or keep buffers the same size and dense, and make one forward for each "
          "backward",
      .repair = "`broadcast_buffers=False`"};
  for (size_t rank = 0; sizes_differ && rank < given.outcome.run.ranks.size(); ++rank) {
    finding.evidence.push_back(fmt::format("rank {} broadcasts {}", rank,
                                           given.outcome.run.ranks[rank].unmet.value_or(CollectiveCall()).arguments));
  }
  if (const auto writes = kept.run.events(Event::Kind::state_written); sizes_differ && !writes.empty()) {
    finding.subject = writes.front().subject;
    finding.related.push_back({writes.front().where, fmt::format("`{}` is replaced here", finding.subject)});
  }
  if (!sizes_differ) blame_second_forward(kept.run, given.step(), finding);
  // Buffers that each rank resizes by itself are not meant to equal the reference's.
  if (sizes_differ) trial.repairs.insert(repair::kHoldState);
  return Diagnosis{{finding}, trial};
}

const Experiment kKeepBuffersExperiment(Stage::wrapper, 30, keep_buffers);

}  // namespace

}  // namespace dpcheck
