#include "supervisor/check/coverage.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "supervisor/judge/wording.h"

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

void note_hidden(const std::vector<std::string>& libraries, ScenarioResult& result) {
  for (const std::string& name : libraries)
    add_once(result.notes,
             name + " cannot run on virtual GPUs, so libraries that asked for it took their plain torch code");
}

namespace {

double dullness(const JudgedTensor& one) { return one.bound.l2 / one.error.norm_l2; }

TensorRole deciding_role(const Outcome& outcome) {
  const auto is_gradient = [](const JudgedTensor& one) { return one.error.role == TensorRole::gradient; };
  return std::ranges::any_of(outcome.tensors, is_gradient) ? TensorRole::gradient : TensorRole::output;
}

// By name, the tensors that decide, each in the step that judges it best.
std::map<std::string, JudgedTensor> sharpest_steps(const Outcome& outcome) {
  std::map<std::string, JudgedTensor> sharpest;
  const TensorRole deciding = deciding_role(outcome);
  for (const JudgedTensor& one : outcome.tensors) {
    if (one.error.role != deciding || one.error.mismatch == TensorError::Mismatch::per_replica) continue;
    JudgedTensor& kept = sharpest.try_emplace(one.error.name, one).first->second;
    if (!one.bound.truly_zero && (kept.bound.truly_zero || dullness(one) < dullness(kept))) kept = one;
  }
  return sharpest;
}

void add_sensitivity(const Outcome& outcome, ScenarioResult& result) {
  const bool trains = deciding_role(outcome) == TensorRole::gradient;
  std::vector<std::string> zero;
  std::vector<std::string> dull;
  const std::map<std::string, JudgedTensor> sharpest = sharpest_steps(outcome);
  for (const auto& [name, one] : sharpest) {
    if (one.bound.truly_zero || !(dullness(one) <= kUselessBound)) (one.bound.truly_zero ? zero : dull).push_back(name);
  }
  if (zero.size() == sharpest.size()) {
    const auto is_loss = [](const JudgedTensor& one) {
      return one.error.role == TensorRole::loss && !one.bound.truly_zero;
    };
    if (trains || std::ranges::none_of(outcome.tensors, is_loss))
      add_once(result.doubts, trains ? "every gradient is zero, so their agreement proves nothing"
                                     : "nothing was compared: no output, loss or gradient is other than zero");
    return;
  }
  if (is_dull(outcome)) {
    const JudgedTensor& first = sharpest.at(dull.front());
    return add_once(result.doubts,
                    fmt::format("rounding alone moves {} so far that only an error of {:.2g} of its norm would show",
                                describe_tensor(first.error), dullness(first)));
  }
  // Later rungs compare nearly the same tensors, so the first rung's counts stand.
  if (result.coverage.smallest_error == 0) {
    if (!dull.empty())
      result.notes.push_back(fmt::format(
          "rounding alone moves {} by over a tenth, so only a gross error would show there", quoted_list(dull)));
    if (trains) result.coverage.zero_gradients = zero;
  }
  for (const JudgedTensor& one : outcome.tensors) {
    if (sharpest.contains(one.error.name) && one.error.role == sharpest.at(one.error.name).error.role &&
        !one.bound.truly_zero && dullness(one) <= kUselessBound)
      result.coverage.smallest_error = std::max(result.coverage.smallest_error, dullness(one));
  }
}

}  // namespace

bool is_dull(const Outcome& outcome) {
  int balance = 0;
  for (const auto& [name, one] : sharpest_steps(outcome)) {
    if (!one.bound.truly_zero || std::isinf(one.bound.l2)) balance += dullness(one) <= kUselessBound ? -1 : 2;
  }
  return balance > 0;
}

void add_coverage(const Outcome& outcome, ScenarioResult& result) {
  std::map<TensorRole, std::set<std::string>> compared;
  const TensorRole deciding = deciding_role(outcome);
  const JudgedTensor* not_a_number = nullptr;
  for (const JudgedTensor& one : outcome.tensors) {
    const auto& [error, bound] = one;
    if (error.mismatch == TensorError::Mismatch::per_replica) {
      if (deciding != TensorRole::gradient)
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
    if (!bound.truly_zero || error.role != TensorRole::output) compared[error.role].insert(error.name);
  }
  Coverage& coverage = result.coverage;
  coverage.outputs = std::max<int>(coverage.outputs, static_cast<int>(compared[TensorRole::output].size()));
  coverage.gradients = std::max<int>(coverage.gradients, static_cast<int>(compared[TensorRole::gradient].size()));
  coverage.buffers = std::max<int>(coverage.buffers, static_cast<int>(compared[TensorRole::buffer].size()));
  add_widths(outcome, coverage);
  if (not_a_number == nullptr) return add_sensitivity(outcome, result);
  add_once(result.doubts, describe_tensor(not_a_number->error) + " is NaN on one device already");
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
