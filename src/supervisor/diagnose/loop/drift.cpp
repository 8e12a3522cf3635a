// Ranks whose copies of the model differ although their gradients agree. Unequal gradients are diagnosed by a trial.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

template <class Field>
bool differs_at(const std::vector<RankNotes>& ranks, int step, Field UpdateNote::* field) {
  return std::ranges::any_of(
      ranks, [&](const RankNotes& rank) { return rank.updates[step].*field != ranks[0].updates[step].*field; });
}

// A load that the first rank has made alone, or has not, before this update.
std::optional<Location> lone_load(const std::vector<RankNotes>& ranks, int step) {
  for (const RankNotes& rank : ranks) {
    for (const LoadNote& load : rank.loads) {
      const auto has_it = [&](const RankNotes& other) {
        return std::ranges::count(other.loads, load.site, &Note::site) > 0;
      };
      if (load.step <= step && !std::ranges::all_of(ranks, has_it)) return load.site;
    }
  }
  return std::nullopt;
}

void check_drift(Loop& loop) {
  const std::vector<RankNotes>& ranks = loop.ranks();
  if (loop.world() < 2 || common_updates(ranks) == 0 || loop.sharding) return;
  // The digests are of the optimiser's parameters, and stale ones are nobody's weights.
  if (weights_reunite(ranks) || ranks[0].updates[0].stale) return;
  const std::optional<int> step = first_unlike(ranks, &UpdateNote::weights);
  if (!step)
    return loop.held(CheckId::equal_weights,
                     fmt::format("that the ranks have the same weights at each of {} updates", common_updates(ranks)));
  if (first_unlike(ranks, &UpdateNote::gradients).value_or(INT_MAX) <= *step)
    return loop.result.checks.failed(CheckId::equal_weights, fmt::format("they differ before update {}", *step + 1));

  Finding finding{.code = kRanksOutOfSync.name(),
                  .message = fmt::format(
                      "the ranks have different weights before update {}, and so train different models", *step + 1),
                  .where = ranks[0].updates[std::max(*step - 1, 0)].site,
                  .evidence = {"their gradients were the same in every update before"},
                  .fix =
                      "whatever changes weights after backward (learning rate, decay, skipped steps, loading) must do "
                      "the same on every rank",
                  .batch = *step};
  if (*step > 0 && differs_at(ranks, *step - 1, &UpdateNote::rates)) {
    finding.message =
        fmt::format("the ranks have different learning rates in update {}, and so train different models", *step);
    finding.fix = "step the scheduler on every rank, and give it a value that all share: all_reduce a metric first";
    for (const RankNotes& rank : ranks) {
      for (const Note& schedule : rank.schedules) {
        if (schedule.step < *step) finding.where = schedule.site;
      }
    }
    const std::optional<TrialRun> alike = loop.rerun(repair::kSameRates);
    if (alike && common_updates(*alike->notes) > *step && !first_unlike(*alike->notes, &UpdateNote::weights))
      return loop.report(CheckId::equal_weights, finding,
                         "with rank 0's learning rate on every rank, the weights stay the same");
  } else if (const std::optional<Location> load = lone_load(ranks, *step)) {
    finding.where = *load;
    finding.fix = "load on every rank, or before the model is wrapped, since DDP copies rank 0's weights only then";
  }
  loop.report(CheckId::equal_weights, finding);
}

// DDP broadcasts buffers by their position.
void check_buffer_order(Loop& loop) {
  const std::vector<RankNotes>& ranks = loop.ranks();
  for (size_t i = 0; i < std::min(ranks[0].wrappers.size(), ranks[1].wrappers.size()); ++i) {
    const std::vector<std::string>& first = ranks[0].wrappers[i].buffers;
    const std::vector<std::string>& second = ranks[1].wrappers[i].buffers;
    if (first == second && first.size() > 1)
      loop.held(CheckId::buffer_order, "that the ranks list their buffers alike");
    if (first == second || !std::ranges::is_permutation(first, second)) continue;
    const auto [ours, theirs] = std::ranges::mismatch(first, second);
    loop.failure_explained = true;
    return loop.report(
        CheckId::buffer_order,
        {.code = kBufferBroadcast.name(),
         .message = fmt::format("the ranks list their buffers in different orders, so DDP's broadcast puts rank {}'s "
                                "`{}` into rank {}'s `{}`",
                                loop.rank_at(0), *ours, loop.rank_at(1), *theirs),
         .where = ranks[0].wrappers[i].site,
         .subject = *theirs,
         .fix = "register buffers in an order that is the same in every process: sort a set before looping over it"});
  }
}

const LoopCheck kBufferOrderCheck(40, check_buffer_order, LoopCheck::Of::pairs_of_data_ranks);
const LoopCheck kDriftCheck(50, check_drift);

}  // namespace

int common_updates(const std::vector<RankNotes>& ranks) {
  int count = INT_MAX;
  for (const RankNotes& rank : ranks) {
    count = std::min<int>(count, static_cast<int>(rank.updates.size()));
    // After that, the ranks are meant to have made different numbers of updates.
    if (!rank.joins.empty()) count = std::min(count, rank.joins.front().step);
  }
  if (count > 0 && !ranks.empty() && !ranks[0].pieces.empty() && differs_at(ranks, 0, &UpdateNote::sizes))
    return count;  // each has a part of its own
  for (int step = 0; !ranks.empty() && step < count; ++step) {
    if (differs_at(ranks, step, &UpdateNote::sizes)) return step;
  }
  return ranks.empty() ? 0 : count;
}

std::optional<int> first_unlike(const std::vector<RankNotes>& ranks, std::vector<uint64_t> UpdateNote::* digests) {
  for (int step = 0, count = common_updates(ranks); step < count; ++step) {
    if (differs_at(ranks, step, digests)) return step;
  }
  return std::nullopt;
}

bool weights_reunite(const std::vector<RankNotes>& ranks) {
  const std::optional<int> first = first_unlike(ranks, &UpdateNote::weights);
  if (!first) return false;
  // A script that builds or loads its model anew starts level again, so it must happen over and over.
  int reunions = 0;
  int last = *first;
  const int count = common_updates(ranks);
  for (int step = *first + 1; step < count; ++step) {
    if (ranks[0].updates[step].sizes != ranks[0].updates[*first].sizes) continue;
    if (differs_at(ranks, last, &UpdateNote::weights) && !differs_at(ranks, step, &UpdateNote::weights)) ++reunions;
    last = step;
  }
  return reunions > std::ssize(ranks[0].loads) + std::ssize(ranks[0].wrappers) - 1 && reunions > 0;
}

}  // namespace dpcheck
