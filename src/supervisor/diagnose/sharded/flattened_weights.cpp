// FSDP2 gathers a layer's weights into the same buffer for every call. At a recurrent layer's first call,
// `flatten_parameters` moves them out of that buffer, and the layer never sees another update.
#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

std::optional<Diagnosis> leave_weights_in_place(const FailedTrial& given) {
  const Trial trial = given.trial.with(repair::kNoFlattening);
  if (!given.trial.traits().shards_weights || !given.outcome.run.any(&Observation::used_rnn) || trial == given.trial ||
      given.outcome.differences.empty())
    return std::nullopt;
  // Flattening should change no result. If it does, it is a cause, though another fault may remain in the same step.
  const Outcome unflattened = given.assess(trial);
  if (unflattened.run.ranks.empty() ||
      given.judge.between_repeats(unflattened.run, given.outcome.run, given.trial).empty())
    return std::nullopt;
  const std::vector<Event> calls = given.watch(trial).events(Event::Kind::rnn);
  return Diagnosis{
      {{.code = kUpdateMismatch.name(),
        .message = "this recurrent layer goes on computing with its first weights, whatever the optimiser does",
        .where = calls.empty() ? given.place() : calls.front().where,
        .evidence = {"at its first call, `flatten_parameters` moves them out of the buffer that FSDP fills"},
        .fix = "set the layer's `flatten_parameters = lambda: None` before its first call",
        .repair = "`flatten_parameters` switched off"}},
      trial};
}

const Experiment kShardedFlatteningExperiment(Stage::sharded, 5, leave_weights_in_place);
const Experiment kFlatteningExperiment(Stage::wrapper, 5, leave_weights_in_place);

}  // namespace
}  // namespace dpcheck
