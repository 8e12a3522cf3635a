// State that forward writes: let it last as it would on one GPU, or take it out of the comparison.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> lost_state(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper) return std::nullopt;
  Trial trial = given.trial;
  (given.on_replicas() ? trial.spread.keep_state : trial.model.hold_state) = true;
  if (trial == given.trial || !given.helps(trial)) return std::nullopt;

  std::vector<Event> writes = given.watch(given.on_one_gpu()).events(Event::Kind::state_written);
  std::ranges::stable_partition(writes, [&](const Event& write) {
    return std::ranges::any_of(given.outcome.differences,
                               [&](const JudgedTensor& one) { return one.error.name == write.subject; });
  });
  const Event write = writes.empty() ? Event{.where = given.place()} : writes.front();
  const std::string state = writes.empty() ? "the module's state" : quoted_list(subjects_of(writes));
  return Diagnosis{
      {{.code = "replica-state-lost",
        .message = fmt::format(
            fmt::runtime(
                given.on_replicas()
                    ? "what forward writes to {} is thrown away with the replica, or comes from the first shard alone"
                    : "each rank updates {} from its own rows, and only rank 0's lasts"),
            state),
        .where = write.where,
        .subject = write.subject,
        .fix = given.on_replicas() ? "return the value from forward, and update `model.module` in the step"
                                   : "all_reduce the statistic before the update, so that every rank writes the same",
        .repair = given.on_replicas() ? "the state that one GPU would have left" : "the state held fixed"}},
      trial};
}

}  // namespace dpcheck::experiments
