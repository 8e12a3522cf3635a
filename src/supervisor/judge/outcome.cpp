#include "supervisor/judge/outcome.h"

#include <fmt/format.h>

#include <climits>
#include <cmath>

namespace dpcheck {

using Mismatch = TensorError::Mismatch;

bool JudgedTensor::differs() const {
  if (error.mismatch == Mismatch::per_replica || std::isinf(bound.l2)) return false;
  return error.mismatch != Mismatch::none || bound.excess(error) > 1;
}

bool Outcome::agrees() const {
  return !reference_failed && !raises() && differences.empty() && !desync && !duplicate_rows && !bypassed && !uncut &&
         !lost_autocast;
}

int Outcome::step() const {
  int first = bypassed || uncut || lost_autocast ? 0 : INT_MAX;
  if (run.failure) first = run.failure->step;
  if (!differences.empty()) first = std::min(first, differences.front().error.step);
  if (desync) first = std::min(first, desync->step);
  return std::min(first, duplicate_rows.value_or(INT_MAX));
}

bool Outcome::moved_on_from(const Outcome& before) const {
  if (reference_failed) return false;
  if (step() > before.step()) return true;
  if (!before.run.failure) return before.desync && !desync && !raises();
  const Failure& old = *before.run.failure;
  if (!run.failure || run.failure->step > old.step) return true;
  return run.failure->step == old.step && (run.failure->where != old.where || run.failure->message != old.message);
}

std::vector<int64_t> shard_rows(const TrialRun& run, int step) {
  std::vector<int64_t> rows;
  for (const Observation& rank : run.ranks) {
    if (step >= std::ssize(rank.steps)) return {};
    const StepSummary& summary = rank.steps[step];
    if (run.ranks.size() == 1) return summary.calls.empty() ? rows : summary.calls.front().shard_rows;
    if (summary.rows > 0) rows.push_back(summary.rows);
  }
  return rows;
}

std::string describe_tensor(const TensorError& error) {
  switch (error.role) {
    case TensorRole::loss:
      return "the loss";
    case TensorRole::gradient:
      return fmt::format("the gradient of `{}`", error.name);
    case TensorRole::buffer:
      return fmt::format("the buffer `{}`", error.name);
    case TensorRole::output:
      break;
  }
  return fmt::format("`{}`", error.name);
}

std::string describe_difference(const JudgedTensor& judged) {
  const TensorError& error = judged.error;
  const std::string what = describe_tensor(error);
  if (error.mismatch == Mismatch::missing) return what + " is missing";
  if (error.mismatch == Mismatch::extra) return what + " does not exist in the reference";
  if (error.mismatch != Mismatch::none) return fmt::format("{} has {}", what, error.detail);
  if (judged.bound.truly_zero) return fmt::format("{} has a norm of {:.2g}, and should be zero", what, error.error_l2);
  return fmt::format("{} is off by {:.2g} of its norm, where rounding explains {:.1e}", what,
                     error.error_l2 / error.norm_l2, judged.bound.l2 / error.norm_l2);
}

}  // namespace dpcheck
