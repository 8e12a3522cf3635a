// A replica's weights are plain tensors, which parameters() does not list. Let it list them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> replica_parameters(const FailedTrial& given) {
  if (!given.on_replicas() || given.trial.spread.replica_parameters) return std::nullopt;
  const std::vector<Event> listed = given.watch(given.trial).events(Event::Kind::parameters_listed);
  Trial trial = given.trial;
  trial.spread.replica_parameters = true;
  if (listed.empty() || !given.helps(trial)) return std::nullopt;
  return Diagnosis{
      {{.code = "replica-parameters-empty",
        .message = "`parameters()` is empty inside a replica",
        .where = listed.front().where,
        .subject = listed.front().subject,
        .fix = "name the weights themselves (`self.layer.weight`), take the device and dtype from the input, and add "
               "penalties in the step, from `model.module`",
        .repair = "the replica's weights listed",
        .replica = listed.front().replica}},
      trial};
}

}  // namespace dpcheck::experiments
