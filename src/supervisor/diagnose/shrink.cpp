#include "supervisor/diagnose/shrink.h"

#include <fmt/format.h>

#include <chrono>

#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kLeastSeconds = 2;
constexpr double kMostSeconds = 30;

class Shrinker {
 public:
  Shrinker(const FailedTrial& given, const std::optional<Trial>& cured, Against cured_against)
      : given_(given), cured_(cured), cured_against_(cured_against), best_(given.trial.batches) {
    const double seconds = std::min(kLeastSeconds + 10 * given.runner().reference_seconds(), kMostSeconds);
    deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  }

  std::vector<BatchRecipe> run() {
    const int last = std::max(given_.step(), given_.failure().step);
    best_.resize(last + 1);
    if (last > 0 && !keep_if_fails({best_[given_.step()]}) && last > 1) keep_if_fails({best_[last - 1], best_[last]});
    // With fewer rows, a shortage of memory would only come closer to fitting.
    if (given_.raised(Failure::Kind::out_of_memory)) return best_;
    for (size_t index = 0; index < best_.size(); ++index) drop_rows(index);
    const int whole = length_of(best_.back(), given_.runner().description());
    for (int length = 1; length < whole; length *= 2) {
      std::vector<BatchRecipe> shorter = best_;
      for (BatchRecipe& batch : shorter) batch.max_length = length;
      if (keep_if_fails(shorter)) break;
    }
    return best_;
  }

 private:
  // Runs of rows go, from long runs to single rows. Ranks must keep equal shares.
  void drop_rows(size_t index) {
    const size_t unit = given_.on_ranks() ? given_.trial.gpus : 1;
    std::vector<int> rows = rows_of(best_[index], given_.runner().description());
    for (size_t run = rows.size() / 2 / unit * unit; run >= unit; run = run / 2 / unit * unit) {
      for (size_t end = rows.size(); end >= run && rows.size() >= run + unit && Clock::now() < deadline_; end -= run) {
        std::vector<BatchRecipe> fewer = best_;
        fewer[index].rows = rows;
        const auto behind = fewer[index].rows.begin() + static_cast<ptrdiff_t>(end);
        fewer[index].rows.erase(behind - static_cast<ptrdiff_t>(run), behind);
        if (keep_if_fails(fewer)) rows = fewer[index].rows;
      }
    }
  }

  bool keep_if_fails(const std::vector<BatchRecipe>& batches) {
    if (Clock::now() > deadline_) return false;
    Trial trial = given_.trial;
    trial.batches = batches;
    // A batch that the model refuses anywhere shows nothing.
    if (given_.against != Against::nothing &&
        given_.judge.run_kept(given_.judge.reference_for(trial, given_.against)).failure)
      return false;
    const Outcome outcome = given_.assess(trial);
    const Failure failure = outcome.run.failure.value_or(Failure());
    if (outcome.agrees() || outcome.raises() != given_.outcome.raises() || failure.where != given_.failure().where)
      return false;
    if (cured_) {
      trial = *cured_;
      trial.batches = batches;
      if (!given_.judge.assess(trial, cured_against_).agrees()) return false;
    }
    best_ = batches;
    return true;
  }

  const FailedTrial& given_;
  const std::optional<Trial>& cured_;
  Against cured_against_;
  std::vector<BatchRecipe> best_;
  Clock::time_point deadline_;
};

}  // namespace

std::vector<BatchRecipe> shrink(const FailedTrial& given, const std::optional<Trial>& cured, Against cured_against) {
  if (given.outcome.run.ranks.empty()) return given.trial.batches;  // every attempt would crash or wait again
  try {
    return Shrinker(given, cured, cured_against).run();
  } catch (const CannotCheck&) {
    return given.trial.batches;  // its containers cannot be cut, and the finding matters more
  }
}

std::string describe_size(const std::vector<BatchRecipe>& batches, const Description& description) {
  const BatchRecipe& last = batches.back();
  const auto rows = std::ssize(rows_of(last, description));
  std::string size = rows > 0 ? counted(rows, "row") : "the whole batch";
  if (last.max_length > 0 || last.stride > 1) size += fmt::format(" of length {}", length_of(last, description));
  return batches.size() == 1 ? size : fmt::format("{} batches, the last with {}", batches.size(), size);
}

}  // namespace dpcheck
