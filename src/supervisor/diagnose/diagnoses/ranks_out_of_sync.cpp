// Ranks that end a step with different gradients: average them once more.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include <climits>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

const Code kRanksOutOfSync({.name = "ranks-out-of-sync", .place = 210, .text = R"entry(
The ranks' gradients or weights differ after a step.

DDP averages only after a forward pass through the wrapper outside `no_sync()`, and only the parameters that were
trainable when it was built. In any other case each rank keeps its own gradients, and the copies of the model drift
apart with no error.

Call the wrapper and not `model.module`, run the last micro-batch's forward and backward outside `no_sync()`, and wrap
again after adding or unfreezing parameters.

@@ --strategy ddp
 import torch
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
-    return model.module(batch.to(device)).square().mean()
+    return model(batch.to(device)).square().mean()
)entry"});

namespace {

std::optional<Diagnosis> average_by_hand(const FailedTrial& given) {
  const std::optional<Desync>& desync = given.outcome.desync;
  if (!desync || desync->step > given.step()) return std::nullopt;
  const TrialRun watched = given.watch(given.trial);
  const std::vector<StepSummary>& steps = given.outcome.run.ranks.front().steps;
  const StepSummary& step = steps.at(desync->step);
  Finding finding{.code = kRanksOutOfSync.name(),
                  .message = fmt::format("ranks 0 and {} end the step unlike each other, and so train different models",
                                         desync->rank),
                  .where = given.place(),
                  .evidence = {fmt::format("{} of {} tensors differ between them, among them {}", desync->what.size(),
                                           step.digests.size(), desync->what.front())},
                  .fix = "the last forward and backward of a step must run through the wrapper, outside `no_sync`",
                  .repair = "the gradients averaged after the step",
                  .replica = desync->rank};
  const std::vector<Event> bypasses = watched.events(Event::Kind::bypass);
  const std::vector<Event> moves = watched.events(Event::Kind::model_moved);
  const std::vector<JournalEntry> unsynced =
      watched.journals && !watched.journals->empty() ? watched.journals->front().unsynced : std::vector<JournalEntry>();
  if (const auto last = std::ranges::find(unsynced, desync->step, &JournalEntry::step); last != unsynced.end()) {
    finding.related.push_back({std::exchange(finding.where, last->site), "the update's last call is made here"});
  } else if (!moves.empty() && moves.front().step <= desync->step && moves.front().step > 0) {
    finding.where = moves.front().where;
    finding.evidence.emplace_back("moving a wrapped model to another device and back leaves DDP's hooks behind");
    finding.fix = "wrap the model again after it has been moved, or leave it on its GPU";
  } else if ((step.calls.empty() || given.is_script()) && !bypasses.empty()) {
    finding.where = bypasses.front().where;
    finding.evidence.emplace_back("the step never calls the wrapper, so no reduction is prepared");
    finding.fix = "move this work into `forward`, and call the wrapped model itself";
  } else if (desync->what.size() < step.digests.size()) {
    finding.fix =
        "DDP averages only the parameters that were in the model and trainable when it was built: put every parameter "
        "inside it, and wrap it again after adding or unfreezing any";
    for (const Event& made : watched.events(Event::Kind::parameter_defined)) {
      if (!made.where.known() || !desync->what.front().ends_with("`" + made.subject + "`")) continue;
      finding.subject = made.subject;
      finding.where = made.where;
    }
    for (const WrapperEntry& wrapper : watched.journals && !watched.journals->empty()
                                           ? watched.journals->front().wrappers
                                           : std::vector<WrapperEntry>()) {
      if (std::ranges::count(wrapper.frozen, finding.subject) == 0) continue;
      finding.where = wrapper.site;
      finding.evidence.push_back(fmt::format("`{}` was frozen when DDP wrapped the model here", finding.subject));
    }
  }
  const Trial trial = given.trial.with(repair::kAverageGradients);
  const bool mended = trial != given.trial && given.assess(trial).desync.value_or(Desync{INT_MAX}).step > desync->step;
  return Diagnosis{{finding}, mended ? std::optional(trial) : std::nullopt};
}

const Experiment kAverageByHandExperiment(Stage::wrapper, 60, average_by_hand);

}  // namespace

}  // namespace dpcheck
