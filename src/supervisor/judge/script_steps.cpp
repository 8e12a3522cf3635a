#include "supervisor/judge/script_steps.h"

#include <algorithm>

namespace dpcheck {
namespace {

using Inputs = ValueCounts StepSummary::*;

// With `once`, ranks that share their rows count as one.
ValueCounts added_up(const TrialRun& run, size_t step, Inputs inputs, bool once = false) {
  ValueCounts all;
  std::set<ValueCounts> seen;
  for (const Observation& rank : run.ranks) {
    if (!seen.insert(rank.steps.at(step).*inputs).second && once) continue;
    for (const auto& [value, count] : rank.steps.at(step).*inputs) all[value] += count;
  }
  while (all.size() > kCountedValues) all.erase(std::prev(all.end()));
  return all;
}

// One value may be the padding. Where it is absent from one side, the other's list ends a value earlier.
bool same_values(const ValueCounts& one, const ValueCounts& other) {
  if (one.empty() || other.empty()) return one == other;
  const auto last = [](const ValueCounts& counts) {
    return counts.size() < kCountedValues ? INT64_MAX : counts.rbegin()->first;
  };
  std::vector<std::pair<int64_t, int64_t>> unlike;
  std::ranges::set_symmetric_difference(one, other, std::back_inserter(unlike));
  std::set<int64_t> values;
  for (const auto& [value, count] : unlike) {
    if (value <= std::min(last(one), last(other))) values.insert(value);
  }
  return values.size() <= (one.size() > 1 && other.size() > 1 ? 1 : 0);
}

bool same_inputs(const TrialRun& reference, const TrialRun& run, size_t step, Inputs inputs) {
  const ValueCounts wanted = added_up(reference, step, inputs);
  return same_values(wanted, added_up(run, step, inputs)) || same_values(wanted, added_up(run, step, inputs, true));
}

bool all_have(const TrialRun& run, size_t step) {
  return !run.ranks.empty() &&
         std::ranges::all_of(run.ranks, [&](const Observation& rank) { return step < rank.steps.size(); });
}

}  // namespace

int matching_steps(const TrialRun& reference, const TrialRun& run) {
  size_t step = 0;
  for (; all_have(reference, step) && all_have(run, step); ++step) {
    const StepSummary& wanted = reference.ranks[0].steps[step];
    const bool by_layer = !wanted.layer_inputs.empty() && same_inputs(reference, run, step, &StepSummary::layer_inputs);
    const bool by_model = (!wanted.model_inputs.empty() || wanted.layer_inputs.empty()) &&
                          same_inputs(reference, run, step, &StepSummary::model_inputs);
    const bool fails = run.failure && run.failure->step == static_cast<int>(step);
    if ((!by_layer && !by_model) || (!fails && wanted.has_loss != run.ranks[0].steps[step].has_loss)) break;
  }
  return static_cast<int>(step);
}

bool ranks_share_inputs(const TrialRun& run) {
  if (run.ranks.size() < 2 || !all_have(run, 0)) return false;
  const StepSummary& first = run.ranks[0].steps[0];
  const StepSummary& second = run.ranks[1].steps[0];
  return first.model_inputs == second.model_inputs && first.layer_inputs == second.layer_inputs;
}

void keep_comparable(std::vector<TensorError>& errors, const TrialRun& reference, const TrialRun& run,
                     const Trial& trial) {
  using enum TensorError::Mismatch;
  const int steps = std::min(matching_steps(reference, run), reference.failure ? reference.failure->step : INT_MAX);
  // In turns, one GPU makes more calls, and so its running statistics rightly differ.
  const bool in_turns = trial.feed.deal == Deal::turns;
  std::erase_if(errors, [&](const TensorError& error) {
    if (error.step >= steps) return true;
    if (error.role == TensorRole::gradient) return false;
    if (error.mismatch == missing || error.mismatch == extra || error.mismatch == dtype) return true;
    // While they skip ahead, the two sides also take their statistics from other rows.
    const bool has_skipped =
        error.step >= 0 && error.step < std::ssize(trial.batches) && trial.batches[error.step].index > error.step;
    if (error.role == TensorRole::buffer) return in_turns || has_skipped || error.mismatch == shape;
    return error.role == TensorRole::output && !trial.has_ranks() &&
           reference.ranks[0].steps[error.step].calls.size() != run.ranks[0].steps[error.step].calls.size();
  });
}

}  // namespace dpcheck
