// Weights that training uses and no optimiser holds, such as a teacher's. No wrapper keeps them equal.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

constexpr int kFewestSteps = 3;  // in a row: a model that is called less often only evaluates

const FrozenEntry* frozen_at(const RankJournal& journal, const std::string& model, int step) {
  const auto found = std::ranges::find_if(
      journal.frozen, [&](const FrozenEntry& one) { return one.model == model && one.step == step; });
  return found == journal.frozen.end() ? nullptr : &*found;
}

bool trains_with(const RankJournal& journal, const FrozenEntry& model) {
  const int first = std::max(model.step - kFewestSteps + 1, 0);
  for (int step = first; step < std::min<int>(first + kFewestSteps, static_cast<int>(journal.updates.size())); ++step) {
    if (frozen_at(journal, model.model, step) == nullptr) return false;
  }
  return true;
}

// With rank 0's weights in that model, if it names one.
std::optional<std::string> loss_with(const Loop& loop, const std::string& model, int rank, int step) {
  const std::optional<TrialRun> run = loop.rerun({repair::kSameModel, model}, step + 1);
  if (!run || std::ssize(run->journals->at(rank).updates) <= step) return std::nullopt;
  return run->journals->at(rank).updates[step].loss;
}

void report_frozen(const Loop& loop, const FrozenEntry& own, int rank) {
  loop.report(
      CheckId::frozen_weights,
      {.code = kRanksOutOfSync.name(),
       .message = fmt::format("ranks 0 and {} have different weights in this model, which no optimiser holds", rank),
       .where = own.site,
       .evidence = {own.step == 0 ? "they differ from the start"
                                  : fmt::format("they differ in update {}", own.update + 1)},
       .fix = "build, load and update it alike on every rank; copy a teacher only after DDP has wrapped the student",
       .replica = rank,
       .batch = own.update},
      fmt::format("with rank 0's weights in it, rank {} has another loss", rank));
}

void check_frozen_weights(Loop& loop) {
  const std::vector<RankJournal>& ranks = loop.ranks();
  std::set<std::string> decided;
  for (const FrozenEntry& own : loop.sharding ? std::vector<FrozenEntry>() : ranks[0].frozen) {
    for (int rank = 1; rank < loop.world() && own.step < common_updates(ranks); ++rank) {
      const FrozenEntry* theirs = frozen_at(ranks[rank], own.model, own.step);
      if (theirs == nullptr || decided.contains(own.model) || !trains_with(ranks[rank], own)) continue;
      if (theirs->digest == own.digest) {
        loop.held(CheckId::frozen_weights, "that the ranks train with the same frozen weights");
        continue;
      }
      const std::string& loss = ranks[rank].updates[own.step].loss;
      const std::optional<std::string> shared = loss_with(loop, own.model, rank, own.step);
      if (shared == loss) {
        loop.held(CheckId::frozen_weights, "that frozen weights which differ between the ranks reach no loss");
      } else if (!shared || loss_with(loop, "", rank, own.step) != loss) {
        loop.skipped(CheckId::frozen_weights,
                     "whether the frozen weights that differ between the ranks reach their loss, since the rerun does "
                     "not repeat the first");
      } else {
        return report_frozen(loop, own, rank);
      }
      decided.insert(own.model);
    }
  }
}

const LoopCheck kFrozenWeightsCheck(52, check_frozen_weights);

}  // namespace
}  // namespace dpcheck
