#include "supervisor/check/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace dpcheck {

constexpr double kUselessBound = 0.1;  // of the signal

void add_once(std::vector<std::string>& texts, const std::string& text) {
  if (std::ranges::count(texts, text) == 0) texts.push_back(text);
}

void add_widths(const Outcome& outcome, Coverage& coverage) {
  for (size_t step = 0; !outcome.run.ranks.empty() && step < outcome.run.ranks[0].steps.size(); ++step) {
    std::set<std::vector<int64_t>> widths;
    for (const Observation& rank : outcome.run.ranks) {
      if (step < rank.steps.size() && !rank.steps[step].padded_widths.empty())
        widths.insert(rank.steps[step].padded_widths);
    }
    coverage.has_padding = coverage.has_padding || !widths.empty();
    coverage.widths_differed = coverage.widths_differed || widths.size() > 1 ||
                               (outcome.run.ranks.size() == 1 && !widths.empty() && widths.begin()->size() > 1);
  }
}

void add_coverage(const Outcome& outcome, ScenarioResult& result) {
  std::map<TensorRole, std::set<std::string>> compared;
  const bool trains = std::ranges::any_of(
      outcome.tensors, [](const JudgedTensor& one) { return one.error.role == TensorRole::gradient; });
  const TensorRole deciding = trains ? TensorRole::gradient : TensorRole::output;
  const JudgedTensor* dullest = nullptr;
  const auto dullness = [](const JudgedTensor& one) { return one.bound.l2 / one.error.norm_l2; };
  const JudgedTensor* not_a_number = nullptr;
  for (const JudgedTensor& one : outcome.tensors) {
    const auto& [error, bound] = one;
    if (error.mismatch == TensorError::Mismatch::per_replica) {
      if (!trains)
        add_once(
            result.not_checked,
            fmt::format("`{}` has no row for each row of the batch, and there is no loss to judge it by", error.name));
      continue;
    }
    if (error.not_finite > 0 && (error.role == deciding || error.role == TensorRole::loss) && not_a_number == nullptr)
      not_a_number = &one;
    if (error.role == TensorRole::output && one.differs())
      add_once(
          result.notes,
          fmt::format("the ranks' `{}` differs from the whole batch's, although loss and gradients agree", error.name));
    if (bound.truly_zero && error.role != TensorRole::buffer) continue;
    compared[error.role].insert(error.name);
    if (error.role == deciding && (dullest == nullptr || dullness(one) > dullness(*dullest))) dullest = &one;
  }
  Coverage& coverage = result.coverage;
  coverage.outputs = std::max<int>(coverage.outputs, static_cast<int>(compared[TensorRole::output].size()));
  coverage.gradients = std::max<int>(coverage.gradients, static_cast<int>(compared[TensorRole::gradient].size()));
  coverage.buffers = std::max<int>(coverage.buffers, static_cast<int>(compared[TensorRole::buffer].size()));
  add_widths(outcome, coverage);

  if (not_a_number != nullptr) {
    add_once(result.doubts, describe_tensor(not_a_number->error) + " is NaN on one device already");
  } else if (dullest == nullptr && (trains || compared[TensorRole::loss].empty())) {
    add_once(result.doubts, trains ? "every gradient is zero, so their agreement proves nothing"
                                   : "nothing was compared: no output, loss or gradient is other than zero");
  } else if (dullest != nullptr && !(dullness(*dullest) <= kUselessBound)) {
    add_once(result.doubts,
             fmt::format("rounding alone moves {} so far that only an error of {:.2g} of its norm would show",
                         describe_tensor(dullest->error), dullness(*dullest)));
  } else if (dullest != nullptr) {
    coverage.smallest_error = std::max(coverage.smallest_error, dullness(*dullest));
  }
}

namespace {

const char* name_mismatch(TensorError::Mismatch mismatch) {
  using enum TensorError::Mismatch;
  return mismatch == missing      ? "missing"
         : mismatch == extra      ? "extra"
         : mismatch == shape      ? "other shape"
         : mismatch == dtype      ? "other dtype"
         : mismatch == not_finite ? "not finite"
                                  : "not zero";
}

void note_margin(const JudgedTensor& one, std::vector<TensorMargin>& margins) {
  TensorMargin margin{describe_tensor(one.error), one.bound.excess(one.error)};
  if (one.error.mismatch != TensorError::Mismatch::none || !std::isfinite(margin.excess) || std::isinf(one.bound.l2)) {
    if (!one.differs()) return;  // it could not be judged
    margin.excess = HUGE_VAL;
    margin.mismatch = name_mismatch(one.error.mismatch);
  }
  const auto earlier = std::ranges::find(margins, margin.name, &TensorMargin::name);
  if (earlier != margins.end()) {
    if (earlier->excess >= margin.excess) return;
    margins.erase(earlier);
  }
  margins.insert(std::ranges::upper_bound(margins, margin.excess, std::greater(), &TensorMargin::excess), margin);
  if (margins.size() > kMostMargins) margins.pop_back();
}

}  // namespace

void note_worst(const Outcome& outcome, RunResult& run) {
  for (const JudgedTensor& one : outcome.tensors) {
    note_margin(one, run.tensors);
    const double excess = one.bound.excess(one.error);
    if (!std::isfinite(excess) || excess <= run.worst_excess) continue;
    run.worst_excess = excess;
    run.worst_tensor = describe_tensor(one.error);
  }
}

}  // namespace dpcheck
