#include "supervisor/hardware/vote.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "supervisor/judge/tolerance.h"

namespace dpcheck {
namespace {

constexpr size_t kMostVoters = 6;
constexpr size_t kMostOutliers = 3;
constexpr double kUnlike = std::numeric_limits<double>::infinity();

// By rank and step. A model's fault parts the ranks in the same tensors each time, and a stray error does not.
std::set<std::tuple<size_t, size_t, std::string>> unlike_the_first_rank(const TrialRun& run) {
  std::set<std::tuple<size_t, size_t, std::string>> unlike;
  for (size_t rank = 1; rank < run.ranks.size(); ++rank) {
    const Observation& first = run.ranks[0];
    const Observation& other = run.ranks[rank];
    if (other.weights_digest != first.weights_digest) unlike.emplace(rank, 0, "the weights");
    for (size_t step = 0; step < std::min(first.steps.size(), other.steps.size()); ++step) {
      std::vector<std::pair<std::string, uint64_t>> digests;
      std::ranges::set_symmetric_difference(first.steps[step].digests, other.steps[step].digests,
                                            std::back_inserter(digests));
      for (const auto& [name, digest] : digests) unlike.emplace(rank, step, name);
    }
  }
  return unlike;
}

bool have_same_bytes(const Descriptor& one, const Descriptor& other) {
  constexpr size_t kChunk = size_t{1} << 16U;
  std::string ours(kChunk, '\0');
  std::string theirs(kChunk, '\0');
  for (off_t offset = 0;;) {
    const ssize_t count = pread(one.get(), ours.data(), kChunk, offset);
    if (count < 0 || pread(other.get(), theirs.data(), kChunk, offset) != count || ours != theirs) return false;
    if (count == 0) return true;
    offset += count;
  }
}

}  // namespace

bool have_same_records(const TrialRun& one, const TrialRun& other) {
  return std::ranges::equal(one.records, other.records, have_same_bytes);
}

bool is_lost(const TrialRun& run) {
  using Kind = Failure::Kind;
  return run.failure && (run.failure->kind == Kind::crash || run.failure->kind == Kind::hang ||
                         run.failure->kind == Kind::out_of_memory);
}

bool end_alike(const TrialRun& one, const TrialRun& other) {
  if (one.failure && other.failure) return one.failure->step == other.failure->step;
  return !one.failure && !other.failure && unlike_the_first_rank(one) == unlike_the_first_rank(other);
}

Votes::Votes(TrialRunner& runner) : runner_(runner) {
  runner.run_instead = [this](const Trial& trial) { return run(trial); };
}

TrialRun Votes::attempt(const Trial& trial, const std::vector<int>& cards) {
  try {
    return runner_.run_once(trial, cards);
  } catch (const CannotCheck& refusal) {
    if (trial.devices == Devices::cpu) throw;
    runner_.run_once(trial, cards);
    return {.failure = Failure{.message = refusal.what()}};
  }
}

// In multiples of the least bound that any tensor has.
double Votes::distance(const Trial& trial, const TrialRun& one, const TrialRun& other) {
  if (!end_alike(one, other)) return kUnlike;
  if (have_same_records(one, other)) return 0;
  if (one.records.empty() || other.records.empty()) return kUnlike;
  std::vector<Descriptor> records = one.records;
  records.insert(records.end(), other.records.begin(), other.records.end());
  const std::vector<TensorError> errors =
      runner_.compute(Compare{trial.traits().deals_rows, false, static_cast<int>(one.records.size())}, records);
  const std::map<int, double> scales = largest_gradients(errors);
  const Noise none(trial.precision == Precision::float64);
  double farthest = 0;
  for (const TensorError& error : errors) {
    if (one.failure && error.step >= one.failure->step) continue;
    if (error.mismatch != TensorError::Mismatch::none) return kUnlike;
    const double excess = none.bound(error, scales.at(error.step)).excess(error);
    if (!(excess < kUnlike)) return kUnlike;
    farthest = std::max(farthest, excess);
  }
  return farthest;
}

void Votes::note(Outlier outlier) {
  outliers_.push_back(std::move(outlier));
  std::ranges::stable_sort(outliers_, std::greater(), &Outlier::distance);
  if (outliers_.size() > kMostOutliers) outliers_.pop_back();
}

TrialRun Votes::run(const Trial& trial, const std::vector<int>& cards) {
  if (trial.has(Probe::memory_only) || trial.has(Probe::shapes_only)) return runner_.run_once(trial, cards);
  const double alike = trial.precision == Precision::float64 ? 0.1 : 2;
  std::vector<TrialRun> runs;
  size_t chosen = 0;
  double closest = kUnlike;
  while (closest > alike && runs.size() < kMostVoters) {
    runs.push_back(attempt(trial, cards));
    if (is_lost(runs.back())) return runs.back();
    for (size_t earlier = 0; earlier + 1 < runs.size(); ++earlier) {
      const double apart = distance(trial, runs[earlier], runs.back());
      if (apart < closest) std::tie(closest, chosen) = std::pair(apart, earlier);
    }
  }
  for (size_t other = 0; runs.size() > 2 && other < runs.size(); ++other) {
    const double apart = other == chosen ? 0 : distance(trial, runs[chosen], runs[other]);
    if (apart > alike) note({trial, runs[chosen], runs[other], apart});
  }
  return runs[chosen];
}

}  // namespace dpcheck
