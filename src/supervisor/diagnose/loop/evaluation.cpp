#include "supervisor/diagnose/loop/evaluation.h"

#include <algorithm>
#include <ranges>

#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/judge/script_steps.h"

namespace dpcheck {
namespace {

constexpr size_t kMostEvaluations = 3;

// The first after some training, and each later one from new lines or on new data.
std::vector<Evaluation> find_evaluations(const RankJournal& seen) {
  // A call without gradients in every step is a part of training.
  std::map<int, int> calls;
  for (const TextEntry& entry : seen.texts) calls[entry.update] += entry.evaluates ? 1 : 0;
  const int usual =
      std::ssize(calls) >= seen.all_updates() && calls.size() > 2 ? std::ranges::min(calls | std::views::values) : 0;
  std::erase_if(calls, [&](const auto& counted) { return counted.second <= usual; });
  if (calls.size() > 1) calls.erase(0);
  std::set<int> updates;
  if (!calls.empty()) updates.insert(calls.begin()->first);
  for (const JournalEntry& fresh : seen.evaluations) {
    if (calls.contains(fresh.update)) updates.insert(fresh.update);
  }
  // Results may be saved only at the very end, from an evaluation like the others.
  const bool saves_last = std::ranges::any_of(seen.accesses, [&](const AccessEntry& access) {
    const auto is_earlier = [&](const AccessEntry& other) {
      return other.site == access.site && other.update < access.update;
    };
    return access.writes && !access.is_of_name && access.update == seen.all_updates() &&
           std::ranges::none_of(seen.accesses, is_earlier) &&
           std::ranges::count(seen.saves, access.site, &JournalEntry::site) == 0;
  });
  if (saves_last && calls.contains(seen.all_updates()) && seen.filled.empty()) updates.insert(seen.all_updates());
  std::vector<Evaluation> found;
  for (const int update : updates) {
    const int dropped = std::ranges::find(seen.texts, update, &JournalEntry::update)->dropped;
    found.push_back({update, update == seen.all_updates() && seen.ended_by_itself(), dropped});
  }
  if (found.size() > kMostEvaluations) found.erase(found.begin() + kMostEvaluations - 1, found.end() - 1);
  return found;
}

}  // namespace

EvaluationRuns::EvaluationRuns(Loop& loop, const Trial& matched, const Evaluation& last)
    : loop_(loop), many_(with_steps(matched, first_rounds(loop.ranks()[0]))) {
  many_.probes = {Probe::printed};
  many_.plan = {};
  if (!last.is_final) many_.feed.course.last_update = std::max(last.update + last.dropped, 1);
  std::erase_if(many_.repairs, [](const Repair& repair) { return repair.is(repair::kWeighTerm); });
  // Each rank's own running statistics are a finding of their own.
  if (loop.runner.run(loop.runner.watched()).any(&Observation::used_batch_statistics))
    many_.repairs.insert(repair::kFreezeNorms);
}

const TrialRun& EvaluationRuns::run(Side side, bool again) {
  if (const auto made = runs_.find({side, again}); made != runs_.end()) return made->second;
  Trial trial = many_;
  if (side != Side::ranks && side != Side::whole_batches) {
    trial = with_one_gpu(many_);
    trial.repairs = many_.reference_repairs();
    trial.feed.own_evaluation = side != Side::dealt;
  }
  if (side == Side::scrambled) trial.repairs.insert(repair::kScrambleEvaluation);
  if (side == Side::whole_batches) trial.repairs.insert(repair::kWholeBatches);
  trial.reseed = again ? 1 : 0;
  return runs_[{side, again}] = loop_.runner.run(trial);
}

const RankJournal& EvaluationRuns::journal(Side side, bool again) {
  static const RankJournal none;
  const TrialRun& made = run(side, again);
  return made.failure || made.journals->empty() ? none : made.journals->front();
}

bool EvaluationRuns::get_to(const Evaluation& evaluation) {
  const auto has_it = [&](Side side) {
    const RankJournal& seen = journal(side);
    return !seen.finished.empty() &&
           (evaluation.is_final ? seen.ended_by_itself() : seen.all_updates() >= evaluation.update_in(seen));
  };
  return has_it(Side::ranks) && has_it(Side::one) &&
         matching_steps(run(Side::one), run(Side::ranks)) >= std::min(evaluation.update, 1);
}

bool EvaluationRuns::fill_unlike_data(const Evaluation& evaluation) {
  const std::vector<const OrderEntry*> orders = orders_of(loop_.ranks(), evaluation);
  const bool is_filled = !loop_.ranks()[0].filled.empty() || !journal(Side::one).filled.empty();
  return is_filled && orders.size() > 1 && !have_same_dataset(loop_.ranks(), orders[0]->dataset);
}

bool EvaluationRuns::can_scramble() {
  const TrialRun& changed = run(Side::scrambled);
  const std::vector<StepSummary>& steps = run(Side::one).ranks.at(0).steps;
  const int count = static_cast<int>(journal(Side::one).updates.size());
  return !changed.failure && matching_steps(run(Side::one), changed) >= count &&
         std::ranges::all_of(std::views::iota(0, count),
                             [&](int step) { return changed.ranks[0].steps[step].digests == steps[step].digests; });
}

std::vector<const OrderEntry*> orders_of(const std::vector<RankJournal>& ranks, const Evaluation& evaluation) {
  const auto epoch = std::ranges::find(ranks[0].evaluating, evaluation.update, &JournalEntry::update);
  std::vector<const OrderEntry*> orders;
  for (const RankJournal& journal : ranks) {
    const auto own = std::ranges::find_if(journal.orders, [&](const OrderEntry& order) {
      return epoch != ranks[0].evaluating.end() && order.dataset == epoch->dataset && order.number == epoch->number;
    });
    if (own != journal.orders.end()) orders.push_back(&*own);
  }
  return orders;
}

const CollectiveEntry* last_gather(const RankJournal& journal, const Evaluation& evaluation) {
  const CollectiveEntry* last = nullptr;
  for (const CollectiveEntry& call : journal.collectives) {
    if (call.update == evaluation.update && call.operation.find("gather") != std::string::npos) last = &call;
  }
  return last;
}

void check_evaluations(Loop& loop, const Trial& matched) {
  const RankJournal& seen = loop.ranks()[0];
  std::vector<Evaluation> evaluations = find_evaluations(seen);
  if (evaluations.empty()) return;
  if (matched.feed.reference_ranks > 1)
    return loop.skipped(CheckId::metrics, "what the script reports of its evaluation, since it refuses one GPU");
  const int together = common_updates(loop.ranks());
  std::erase_if(evaluations, [&](const Evaluation& one) {
    const bool is_apart = together < std::ssize(seen.updates) && one.update > seen.updates[together].update;
    return is_apart || (loop.failure() && one.update >= seen.all_updates());
  });
  if (evaluations.empty())
    return loop.skipped(CheckId::metrics,
                        "what the script reports of its evaluation, which the ranks do not reach together");
  std::optional<EvaluationRuns> runs(std::in_place, loop, matched, evaluations.back());
  while (!runs->get_to(evaluations.back())) {
    evaluations.pop_back();
    if (evaluations.empty())
      return loop.skipped(
          CheckId::metrics,
          "what the script reports of its evaluation, since one GPU does not get there with the same rows");
    loop.not_checked("a later evaluation, since one GPU does not get there with the same rows");
    runs.emplace(loop, matched, evaluations.back());
  }
  const std::set<std::string> tables = check_outputs(loop, *runs, evaluations);
  for (const Evaluation& evaluation : evaluations) {
    if (loop.result.checks[CheckId::metrics].status != Claim::Status::failed)
      check_metrics(loop, *runs, evaluation, tables);
  }
}

}  // namespace dpcheck
