#include "supervisor/check/script_reference.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/script_steps.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

// Whether the ranks exchange activations, as for SyncBatchNorm's statistics or for shared negatives.
bool has_activation_collectives(const RankJournal& journal) {
  return std::ranges::any_of(journal.collectives, [&](const CollectiveEntry& call) {
    return (call.of_activations || call.in_call) && call.step >= 0 && call.operation != "broadcast" && !call.in_step &&
           call.step < std::ssize(journal.updates);
  });
}

}  // namespace

void ReferenceSearch::explain(const std::string& why) {
  if (why_none_.empty()) why_none_ = why;
}

// The way of dealing under which the reference's model gets the same rows for longest.
std::optional<Trial> ReferenceSearch::best_of(const Trial& trial, const std::vector<Deal>& ways) {
  const std::vector<UpdateEntry>& seen = runner_.journals()[0].updates;
  const TrialRun many = runner_.run(trial);
  const int wanted = many.ranks.empty() ? 0
                     : many.failure     ? many.failure->step
                                        : static_cast<int>(many.ranks[0].steps.size());
  std::optional<Trial> best;
  int longest = many.failure ? -1 : 0;
  for (const Deal way : ways) {
    if (best && longest >= wanted) break;
    const Trial dealt = trial.with(way);
    const TrialRun one = judge_.run_kept(judge_.reference_for(dealt, Against::whole));
    if (one.failure && way == ways.front()) {
      explain(fmt::format("the script fails on one GPU with the same rows: {}\n{}", first_line(one.failure->message),
                          one.failure->traceback));
    }
    if (one.failure && (one.failure->step <= 0 || many.failure)) continue;
    const std::vector<UpdateEntry>& updates = one.journals->front().updates;
    if (!loop_.sharding && !updates.empty() && !seen.empty() && updates[0].sizes != seen[0].sizes) {
      explain("the optimiser has other parameters on one GPU");
      return std::nullopt;
    }
    const int steps = std::min(matching_steps(one, many), one.failure ? one.failure->step : INT_MAX);
    if (steps <= longest || (many.failure && steps < wanted)) continue;
    longest = steps;
    best = many.failure || steps >= wanted ? dealt : with_steps(dealt, steps);
  }
  if (!best) explain("one GPU could not be given the rows that the ranks have together");
  return best;
}

int ReferenceSearch::count_of_ranks() {
  if (ranks_) return *ranks_;
  const int own = runner_.watched().gpus;
  const auto runs_on = [&](int count) {
    Trial trial = with_steps(runner_.watched(), 1);
    trial.wrapping = Wrapping::whole;
    trial.feed.reference_ranks = count;
    if (count > own) trial.devices = Devices::virtual_gpu;
    const TrialRun run = runner_.run(trial);
    return !run.failure && std::ssize(*run.journals) == count;
  };
  const int other = own == 2 ? 4 : 2;
  const bool has_cards = runner_.watched().devices != Devices::real || other < own;
  return *(ranks_ = runs_on(1) ? 0 : !runs_on(other) ? own : has_cards ? other : 0);
}

std::optional<Trial> ReferenceSearch::find(const Trial& trial) {
  if (!runner_.has_ranks()) return best_of(trial, {Deal::first, Deal::unsplit});
  const RankJournal& seen = runner_.journals()[0];
  const bool has_rows = trial.feed.deals_variables || !seen.batches.empty();
  // Ranks that share statistics or negatives need all rows in one batch, so their rows cannot be dealt in turns.
  const bool shares = !loop_.sharding && seen.engines.empty() && has_activation_collectives(seen);
  std::vector ways{Deal::joined};
  if (has_rows && !shares) ways.push_back(Deal::turns);
  if (ranks_.value_or(0) == 0) {
    if (std::optional<Trial> on_one = best_of(trial, ways)) return on_one;
  }
  if (!has_rows || loop_.sharding || count_of_ranks() == 0) return std::nullopt;
  Trial on_ranks = trial;
  on_ranks.feed.reference_ranks = count_of_ranks();
  return best_of(on_ranks, {shares ? Deal::interleaved : Deal::joined});
}

std::string describe_reference(const Trial& matched) {
  const int ranks = matched.feed.reference_ranks;
  if (ranks == 1) return "one GPU with the same rows and weights";
  if (ranks != matched.gpus)
    return fmt::format("{} ranks with the same rows and weights, since the script refuses one GPU", ranks);
  return "the same ranks with the rows dealt otherwise, since the script refuses any other number";
}

}  // namespace dpcheck
