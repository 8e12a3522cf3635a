#include "supervisor/diagnose/experiment.h"

#include "supervisor/diagnose/diagnoses/shared.h"

namespace dpcheck {
namespace {

auto& registered_experiments() {
  static std::multimap<std::pair<Stage, int>, Experiment::Function> experiments;
  return experiments;
}

}  // namespace

Experiment::Experiment(Stage stage, int place, Function run) { registered_experiments().insert({{stage, place}, run}); }

const std::multimap<std::pair<Stage, int>, Experiment::Function>& all_experiments() { return registered_experiments(); }

Diagnosis diagnose(const FailedTrial& given) {
  const bool is_sharded = given.is_sharded_script() && !given.outcome.raises();
  for (const auto& [place, experiment] : all_experiments()) {
    if (is_sharded ? place.first > Stage::sharded : place.first == Stage::sharded) continue;
    try {
      if (std::optional<Diagnosis> diagnosis = experiment(given)) return *diagnosis;
    } catch (const CannotCheck&) {
      continue;  // the failure stands, and a change that cannot even be run is not its repair
    }
  }
  return unexplained(given);
}

}  // namespace dpcheck
