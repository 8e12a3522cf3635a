#include "supervisor/check/script_phases.h"

#include <algorithm>

namespace dpcheck {
namespace {

constexpr int64_t kMostPhases = 8;
constexpr int kMostComputedUpdates = 96;

std::vector<PhaseEntry> all_phases(const Loop& loop, int compared) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  std::map<int, PhaseEntry> phases;
  for (const RankJournal& journal : ranks) {
    for (const PhaseEntry& phase : journal.phases) phases.emplace(phase.first, phase);
  }
  if (const std::optional<int> unlike = loop.sharding ? std::nullopt : first_unlike(ranks, &UpdateEntry::gradients)) {
    const UpdateEntry& update = ranks[0].updates[*unlike];
    phases.emplace(update.update, PhaseEntry{update, update.update, 1, false});
  }
  // What follows the last update has no gradients, and only one process's outputs can be compared.
  int end = ranks[0].all_updates() + (ranks.size() == 1 && ranks[0].ended_by_itself() ? 1 : 0);
  if (!loop.runner.watched().feed.course.skips_ahead) end = std::min(end, common_updates(ranks));
  // A phase is numbered with the steps that a loss scaler has left out before it.
  int dropped = 0;
  for (const PhaseEntry& phase : ranks[0].phases) {
    if (phase.update < ranks[0].all_updates()) dropped = std::max(dropped, phase.first + phase.count - phase.update);
  }
  end += dropped;
  std::vector<PhaseEntry> late;
  for (const auto& [first, phase] : phases) {
    if (first + phase.count > compared && first < end) late.push_back(phase);
  }
  return late;
}

void add_updates(Trial& trial, int first, int count) {
  for (int update = std::max(first, trial.batches.back().index + 1); update < first + count; ++update)
    trial.batches.push_back({update});
}

}  // namespace

const PhaseEntry* LateUpdates::phase_at(int step) const {
  const int update = trial.batches.at(std::clamp<size_t>(std::max(step, 0), 0, trial.batches.size() - 1)).index;
  const auto after = std::ranges::upper_bound(phases, update, {}, &PhaseEntry::first);
  return after == phases.begin() ? nullptr : &*std::prev(after);
}

Trial LateUpdates::just_before(const PhaseEntry& phase, const RankJournal& journal) const {
  Trial before = with_steps(trial, first_rounds(journal));
  add_updates(before, phase.first - 2 * phase.count, 2 * phase.count);
  return before;
}

LateUpdates choose_late_updates(const Loop& loop, const Trial& early, bool thorough) {
  const RankJournal& seen = loop.ranks()[0];
  LateUpdates late{with_steps(early, first_rounds(seen)), all_phases(loop, early.batches.back().index + 1)};
  if (seen.updates.empty()) return {early};
  const int64_t weights = (loop.sharding ? loop.sharding->elements : count_weights(seen.updates[0])) + 1;
  const int64_t affordable = budget::kComparedWeights / weights;
  const auto all = static_cast<int>(late.phases.size());
  if (!early.feed.course.skips_ahead && !thorough) {
    std::erase_if(late.phases, [&](const PhaseEntry& phase) {
      return phase.first >= std::min<int64_t>(affordable, kMostComputedUpdates);
    });
  }
  // A lasting change is also seen in a later phase's updates.
  const int64_t most = thorough ? all : std::clamp<int64_t>(affordable / 2, 1, kMostPhases);
  if (std::ssize(late.phases) > most)
    late.phases.erase(late.phases.begin() + most / 2, late.phases.end() - (most + 1) / 2);
  late.left_out = all - static_cast<int>(late.phases.size());
  for (const PhaseEntry& phase : late.phases) {
    // DDP notices an unfinished reduction only in the step after.
    const int end = phase.first + phase.count * (affordable > 2 ? 2 : 1);
    const int first = early.feed.course.skips_ahead ? phase.first : 0;
    add_updates(late.trial, first, end - first);
  }
  return late;
}

}  // namespace dpcheck
