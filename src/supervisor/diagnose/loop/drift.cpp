// Ranks whose copies of the model differ although their gradients agree. Unequal gradients are diagnosed by a trial.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

template <class Field>
bool differs_at(const std::vector<RankJournal>& ranks, int step, Field UpdateEntry::* field) {
  return std::ranges::any_of(
      ranks, [&](const RankJournal& rank) { return rank.updates[step].*field != ranks[0].updates[step].*field; });
}

// A load that the first rank has made alone, or has not, before this update.
std::optional<Location> lone_load(const std::vector<RankJournal>& ranks, int step) {
  for (const RankJournal& rank : ranks) {
    for (const LoadEntry& load : rank.loads) {
      const auto has_it = [&](const RankJournal& other) {
        return std::ranges::count(other.loads, load.site, &JournalEntry::site) > 0;
      };
      if (load.step <= step && !std::ranges::all_of(ranks, has_it)) return load.site;
    }
  }
  return std::nullopt;
}

// Stages of a pipeline may rightly have different learning rates. So a difference counts only if, on one GPU, all
// parameters have the same rate.
bool stages_share_rates(const Loop& loop) {
  const std::optional<RankJournal> one = loop.on_one_gpu();
  return one && !one->updates.empty() && std::ranges::all_of(one->updates, [&](const UpdateEntry& update) {
           return update.optimizers == 1 && std::set(update.rates.begin(), update.rates.end()).size() == 1;
         });
}

// Returns whether it has reported. Shards have no copies that would show it, so the rates themselves are compared.
bool check_rates(Loop& loop, std::optional<int> unlike_weights) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  const auto differs = [&](int step) {
    return std::ranges::any_of(ranks, [&](const RankJournal& rank) {
      const std::vector<double>& first = ranks[0].updates[step].rates;
      return rank.updates[step].rates.size() == first.size() && rank.updates[step].rates != first;
    });
  };
  int step = unlike_weights ? std::max(*unlike_weights - 1, 0) : 0;
  const int end = unlike_weights ? std::min(*unlike_weights + (ranks[0].updates[step].update != step ? 1 : 0),
                                            common_updates(ranks))
                                 : common_updates(ranks);
  while (step < end && !differs(step)) ++step;
  if (step >= end || (loop.runner.watched().strategy == StrategyKind::pp && !stages_share_rates(loop))) return false;
  const UpdateEntry& update = ranks[0].updates[step];
  Finding finding{
      .code = kRanksOutOfSync.name(),
      .message = fmt::format("the ranks have different learning rates in update {}, and so {}", update.update + 1,
                             loop.sharding ? "train no one model" : "train different models"),
      .where = update.site,
      .fix = "step the scheduler on every rank, and give it a value that all share: all_reduce a metric first",
      .batch = update.update};
  for (const RankJournal& rank : ranks) {
    for (const JournalEntry& schedule : rank.schedules) {
      if (schedule.step <= step) finding.where = schedule.site;
    }
  }
  const std::optional<TrialRun> alike = loop.sharding ? std::nullopt : loop.rerun(repair::kSameRates);
  const bool mended =
      alike && common_updates(*alike->journals) > step + 1 && !first_unlike(*alike->journals, &UpdateEntry::weights);
  loop.report(loop.sharding ? CheckId::schedule : CheckId::equal_weights, finding,
              mended ? "with rank 0's learning rate on every rank, the weights stay the same" : "");
  return true;
}

Finding drift_at(const std::vector<RankJournal>& ranks, int step) {
  const int update = ranks[0].updates[step].update;
  return {.code = kRanksOutOfSync.name(),
          .message = fmt::format("the ranks have different weights before update {}, and so train different models",
                                 update + 1),
          .where = ranks[0].updates[std::max(step - 1, 0)].site,
          .fix =
              "whatever changes weights after backward (learning rate, decay, skipped steps, loading) must do the same "
              "on every rank",
          .batch = update};
}

// Under DDP's `join`, the ranks' counts of updates differ. Those that follow the same collective share a gradient, and
// are compared.
void check_joined_updates(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  for (const UpdateEntry& update : ranks[0].joins.empty() ? std::vector<UpdateEntry>() : ranks[0].updates) {
    for (int rank = 1; rank < loop.world() && update.step >= common_updates(ranks); ++rank) {
      const auto other = std::ranges::find(ranks[rank].updates, update.meetings, &UpdateEntry::meetings);
      if (other == ranks[rank].updates.end() || other->loss_scale == update.loss_scale ||
          other->gradients == update.gradients)
        continue;
      return loop.report(
          CheckId::equal_weights,
          {.code = kRanksOutOfSync.name(),
           .message = fmt::format(
               "ranks 0 and {} unscale one gradient by different loss scales, and so train different models", rank),
           .where = update.site,
           .evidence = {fmt::format("in rank 0's update {} the scales are {} and {}, and the gradients differ",
                                    update.update + 1, update.loss_scale, other->loss_scale),
                        "a rank that has joined makes fewer steps, so its scale grows later"},
           .fix = "after each `join`, broadcast the scaler's state from one rank, or give all ranks the same number of "
                  "batches",
           .replica = rank,
           .batch = update.update});
    }
  }
}

void check_drift(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  if (loop.world() < 2 || common_updates(ranks) == 0) return;
  if (loop.sharding) return static_cast<void>(check_rates(loop, std::nullopt));
  // The digests are of the optimiser's parameters. If the model no longer uses those, they say nothing.
  if (weights_reunite(ranks) || ranks[0].updates[0].stale) return;
  const std::optional<int> step = first_unlike(ranks, &UpdateEntry::weights);
  if (!step) {
    loop.held(CheckId::equal_weights,
              fmt::format("that the ranks have the same weights at each of {} updates", common_updates(ranks)));
    return check_joined_updates(loop);
  }
  const bool follows_skipping = *step > 0 && ranks[0].updates[*step].update > ranks[0].updates[*step - 1].update + 1;
  if (first_unlike(ranks, &UpdateEntry::gradients).value_or(INT_MAX) <= *step - (follows_skipping ? 1 : 0))
    return loop.result.checks.failed(CheckId::equal_weights,
                                     fmt::format("they differ before update {}", ranks[0].updates[*step].update + 1));
  if (check_rates(loop, step)) return;
  Finding finding = drift_at(ranks, *step);
  finding.evidence = {"their gradients were the same in every update before"};
  if (const std::optional<Location> load = lone_load(ranks, *step)) {
    finding.where = *load;
    finding.fix = "load on every rank, or before the model is wrapped, since DDP copies rank 0's weights only then";
  }
  loop.report(CheckId::equal_weights, finding);
}

// DDP broadcasts buffers by their position.
void check_buffer_order(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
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

void report_unexplained_drift(Loop& loop) {
  const std::optional<int> step = loop.sharding ? std::nullopt : first_unlike(loop.ranks(), &UpdateEntry::weights);
  if (!step || loop.result.checks[CheckId::equal_weights].status != Claim::Status::failed ||
      !std::ranges::all_of(loop.result.findings, &Finding::warning))
    return;
  Finding finding = drift_at(loop.ranks(), *step);
  finding.evidence = {"their gradients differ too"};
  finding.fix = "every gradient must be averaged over the ranks before the step";
  loop.report(CheckId::equal_weights, finding);
}

int common_updates(const std::vector<RankJournal>& ranks) {
  int count = INT_MAX;
  for (const RankJournal& rank : ranks) {
    count = std::min<int>(count, static_cast<int>(rank.updates.size()));
    // After that, the ranks are meant to have made different numbers of updates.
    if (!rank.joins.empty()) count = std::min(count, rank.joins.front().step);
  }
  if (count > 0 && !ranks.empty() && !ranks[0].pieces.empty() && differs_at(ranks, 0, &UpdateEntry::sizes))
    return count;  // each has a part of its own
  for (int step = 0; !ranks.empty() && step < count; ++step) {
    if (differs_at(ranks, step, &UpdateEntry::sizes)) return step;
  }
  return ranks.empty() ? 0 : count;
}

std::optional<int> first_unlike(const std::vector<RankJournal>& ranks, std::vector<uint64_t> UpdateEntry::* digests) {
  for (int step = 0, count = common_updates(ranks); step < count; ++step) {
    if (differs_at(ranks, step, digests)) return step;
  }
  return std::nullopt;
}

bool weights_reunite(const std::vector<RankJournal>& ranks) {
  const std::optional<int> first = first_unlike(ranks, &UpdateEntry::weights);
  if (!first) return false;
  // A script that builds or loads its model anew starts level again, so it must happen over and over.
  int reunions = 0;
  int last = *first;
  const int count = common_updates(ranks);
  for (int step = *first + 1; step < count; ++step) {
    if (ranks[0].updates[step].sizes != ranks[0].updates[*first].sizes) continue;
    if (differs_at(ranks, last, &UpdateEntry::weights) && !differs_at(ranks, step, &UpdateEntry::weights)) ++reunions;
    last = step;
  }
  return reunions > std::ssize(ranks[0].loads) + std::ssize(ranks[0].wrappers) - 1 && reunions > 0;
}

}  // namespace dpcheck
