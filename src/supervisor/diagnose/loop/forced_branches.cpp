// A branch on one rank's own value may be taken only once in days. So rank 0 is made to take it: see conditions.py.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr size_t kMostForcings = 8;
constexpr int kTimeForced = 2;  // the first may compare with a start value

struct Forcing {
  Repair repair;
  Location where;
  std::string what;
};

std::vector<int64_t> values_of(const ConditionEntry& condition, size_t operand) {
  std::vector<int64_t> values;
  values.reserve(condition.values.size());
  for (const std::vector<int64_t>& once : condition.values) values.push_back(operand < once.size() ? once[operand] : 0);
  return values;
}

// A whole number that is always the same, such as the rank, is no value that could go either way.
bool is_own_value(const std::vector<RankJournal>& ranks, const ConditionEntry& first, size_t operand) {
  const std::vector<int64_t> values = values_of(first, operand);
  const auto differs = [&](const RankJournal& journal) {
    const auto other = std::ranges::find(journal.conditions, first.number, &ConditionEntry::number);
    const std::vector<int64_t> others = other == journal.conditions.end() ? values : values_of(*other, operand);
    const auto [ours, theirs] = std::ranges::mismatch(values, others);
    return ours != values.end() && theirs != others.end();
  };
  const bool varies = std::ranges::adjacent_find(values, std::not_equal_to()) != values.end();
  return (varies || first.is_floating[operand]) && std::ranges::any_of(ranks, differs);
}

std::vector<ConditionEntry> own_conditions(const std::vector<RankJournal>& ranks) {
  std::vector<ConditionEntry> own;
  std::ranges::copy_if(ranks[0].conditions, std::back_inserter(own), [&](const ConditionEntry& first) {
    return std::ranges::any_of(std::views::iota(size_t{0}, first.is_floating.size()),
                               [&](size_t operand) { return is_own_value(ranks, first, operand); });
  });
  return own;
}

// A condition that is asked in every step is negated once. One that is asked once an epoch, such as an early stop's,
// may feed a counter, so it is held true, and then false.
void add_forcings(const ConditionEntry& seen, const Location& where, int updates, std::vector<Forcing>& forcings) {
  const Repair forced = Repair(repair::kForceBranch).by(seen.number, std::min(kTimeForced, seen.times));
  if (2 * seen.times > updates)
    return forcings.push_back({forced, where, "with this condition turned round once on rank 0"});
  for (const bool answer : {false, true})
    forcings.push_back(
        {forced.by(answer), where, fmt::format("with this condition {} on rank 0", answer ? "true" : "false")});
}

// A rank that raises an error or exits with one ends the job, which is no hang.
bool hangs(const TrialRun& run) {
  return run.failure && run.failure->kind == Failure::Kind::collective &&
         std::ranges::none_of(*run.journals, [](const RankJournal& journal) {
           return !journal.finished.empty() &&
                  (journal.finished.front().gives_up || journal.finished.front().has_raised);
         });
}

void report_hang(const Loop& loop, const Forcing& forcing, const TrialRun& run) {
  const bool is_shortage = forcing.repair.is(repair::kRaiseShortage);
  Finding finding{
      .code = kCollectiveMismatch.name(),
      .message = is_shortage
                     ? "a rank that runs out of memory alone goes on here without the others, and the job hangs"
                     : "this depends on a value of each rank's own, and the job hangs if they decide differently",
      .where = forcing.where,
      .evidence = {"it did not happen by itself"},
      .fix = is_shortage
                 ? "let the error end the job, or have the ranks agree with an all_reduce whether to skip the batch"
                 : "decide on a value that all ranks share: all_reduce it first, or broadcast rank 0's decision",
      .warning = true};
  for (size_t rank = 0; rank < run.ranks.size(); ++rank) {
    const std::optional<CollectiveCall>& call = run.ranks[rank].unmet;
    if (call && call->where.known())
      finding.related.push_back({call->where, fmt::format("rank {} then waits here", rank)});
  }
  loop.report(CheckId::branches, finding, forcing.what + ", the collectives no longer pair; without that, they do");
}

void force(Loop& loop, const std::vector<ConditionEntry>& suspects) {
  // A rank that misses one step may hang only at the job's end. Short epochs reach that soon, unless something new
  // happens only in long ones.
  Trial trial = loop.runner.watched();
  const RankJournal& seen = loop.ranks()[0];
  if (seen.course().skipped > 0 && seen.course().whole_epochs_until < 16 * seen.course().first_skipped)
    trial.feed.course.whole_epochs_until = 1;
  // The control runs the instrumented source and forces nothing, since no condition has the number -1.
  const TrialRun control = loop.runner.run(trial.with(Repair(repair::kForceBranch).by(-1)));
  if (control.failure || control.journals->size() != loop.ranks().size())
    return loop.skipped(CheckId::branches, "branches on one rank's own values, since the rerun fails");
  std::vector<Forcing> forcings;
  forcings.reserve(seen.handlers.size());
  for (const JournalEntry& handler : seen.handlers)
    forcings.push_back({repair::kRaiseShortage, handler.site, "with one such error on rank 0"});
  for (const ConditionEntry& own : own_conditions(*control.journals)) {
    const auto suspect = std::ranges::find(suspects, own.number, &ConditionEntry::number);
    if (suspect != suspects.end()) add_forcings(own, suspect->site, control.journals->front().all_updates(), forcings);
  }
  if (forcings.size() > kMostForcings) {
    loop.not_checked(fmt::format("{} more ways for one rank to decide otherwise", forcings.size() - kMostForcings));
    forcings.resize(kMostForcings);
  }
  std::set<Location> tried;
  std::set<Location> hanging;
  for (const Forcing& forcing : forcings) {
    tried.insert(forcing.where);
    const TrialRun run = hanging.contains(forcing.where) ? TrialRun() : loop.runner.run(trial.with(forcing.repair));
    if (!hangs(run)) continue;
    hanging.insert(forcing.where);
    report_hang(loop, forcing, run);
  }
  if (!tried.empty())
    loop.held(CheckId::branches, fmt::format("that the collectives still pair if rank 0 alone decides otherwise, at {}",
                                             counted(std::ssize(tried), "line")));
}

}  // namespace

void check_branches(Loop& loop) {
  const std::vector<ConditionEntry> suspects = own_conditions(loop.ranks());
  if (suspects.empty() && loop.ranks()[0].handlers.empty()) return;
  const PatchedFiles source = loop.runner.source();
  for (const ConditionEntry& suspect : suspects) loop.runner.use_copy(suspect.site, suspect.copy);
  try {
    force(loop, suspects);
  } catch (const CannotCheck& error) {
    loop.skipped(CheckId::branches, "branches on one rank's own values: " + first_line(error.what()));
  }
  loop.runner.use_source(source);
}

}  // namespace dpcheck
