// Ranks that end a step with different gradients: average them once more.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> average_by_hand(const FailedTrial& given) {
  const std::optional<Desync>& desync = given.outcome.desync;
  if (!desync || desync->step > given.step()) return std::nullopt;
  const TrialRun watched = given.watch(given.trial);
  const std::vector<StepSummary>& steps = given.outcome.run.ranks.front().steps;
  const StepSummary& step = steps.at(desync->step);
  Finding finding{.code = "ranks-out-of-sync",
                  .message = fmt::format("ranks 0 and {} end the step unlike each other, and so train different models",
                                         desync->rank),
                  .where = given.place(),
                  .evidence = {fmt::format("{} of {} tensors differ between them, among them {}", desync->what.size(),
                                           step.digests.size(), desync->what.front())},
                  .fix = "the last forward and backward of a step must run through the wrapper, outside `no_sync`",
                  .repair = "the gradients averaged after the step",
                  .replica = desync->rank};
  const std::vector<Event> bypasses = watched.events(Event::Kind::bypass);
  if (step.calls.empty() && !bypasses.empty()) {
    finding.where = bypasses.front().where;
    finding.evidence.emplace_back("the step never calls the wrapper, so no reduction is prepared");
    finding.fix = "move this work into `forward`, and call the wrapped model itself";
  } else if (desync->what.size() < step.digests.size()) {
    finding.fix =
        "DDP averages only the parameters that were trainable when it was built: wrap the model again after adding or "
        "unfreezing any";
    for (const Event& made : watched.events(Event::Kind::parameter_defined)) {
      if (!made.where.known() || !desync->what.front().ends_with("`" + made.subject + "`")) continue;
      finding.subject = made.subject;
      finding.where = made.where;
    }
  }
  Trial trial = given.trial;
  trial.spread.average_gradients = true;
  const bool mended = trial != given.trial && given.assess(trial).desync.value_or(Desync{INT_MAX}).step > desync->step;
  return Diagnosis{{finding}, mended ? std::optional(trial) : std::nullopt};
}

}  // namespace dpcheck::experiments
