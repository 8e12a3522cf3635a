// Repair search: the plan that restores agreement is the diagnosis, the fix and its confirmation at once.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/split/split_findings.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {

namespace {

SplitPlan merged(SplitPlan plan, const SplitPlan& earlier) {
  plan.cuts.insert(earlier.cuts.begin(), earlier.cuts.end());
  plan.joins.insert(earlier.joins.begin(), earlier.joins.end());
  plan.filler = std::max(plan.filler, earlier.filler);
  plan.whole_widths = plan.whole_widths || earlier.whole_widths;
  return plan;
}

// With every repair but its own, a fault shows by itself, at its own line.
void locate(SplitFinding& one, const FailedTrial& given, const PlanSearch& search) {
  Finding& finding = one.finding;
  Trial alone = given.on_one_gpu();
  alone.strategy = StrategyKind::dp;  // only its calls follow a plan
  alone.wrapping = Wrapping::series;
  alone.gpus = given.trial.gpus;
  alone.repairs.insert(repair::kFreezeNorms);
  alone.plan = one.without;
  const TrialRun run = given.watch(alone);
  Location shows = run.failure ? run.failure->where : Location();
  if (const auto bad = run.events(Event::Kind::bad_index); !bad.empty()) {
    finding.replica = bad.back().replica;
    finding.evidence.push_back(fmt::format("in replica {}, {} {}", finding.replica,
                                           quoted_or(bad.back().subject, "the index"), bad.back().detail));
  }
  // An error in the gather, or after it, comes later than the first wrong value.
  const bool in_forward =
      run.failure && shows != search.call &&
      (run.ranks.empty() || run.ranks[0].steps.empty() || run.ranks[0].steps.back().calls.size() == 1);
  if (!in_forward && one.without.joins == search.plan.joins) {
    const Divergence first = given.runner().experiment(FindDivergence{alone});
    shows = first.inside_call ? first.where : search.call;
  }
  if (!shows.known()) shows = search.call;
  one.shows_first = given.raised() && shows == given.failure().where;
  // An index is to blame where it is used, and an output where it is returned.
  const bool is_output = one.without.joins != search.plan.joins;
  if (is_output || one.wording == &kWholeBatchIndex) {
    for (const Event& event :
         given.watch(given.on_one_gpu()).events(is_output ? Event::Kind::output_returned : Event::Kind::lookup)) {
      if (!finding.where.known() && (is_output || event.subject == finding.subject)) finding.where = event.where;
    }
    one.shows_first = one.shows_first && (finding.where == shows || !finding.where.known());
  }
  if (!finding.where.known()) finding.where = shows;
  if (shows != finding.where && shows != search.call) finding.related.push_back({shows, "it shows here"});
  if (search.call != finding.where) finding.related.push_back({search.call, "the wrapper is called here"});
}

// A rank's arguments are the step's own work, and no wrapper cuts or joins them.
std::optional<Diagnosis> on_ranks(const FailedTrial& given, const PlanSearch& search) {
  const SplitPlan& plan = search.plan;
  const Description& description = given.runner().description();
  if (given.against != Against::whole || !search.exact) return std::nullopt;
  const bool holds_indices = std::ranges::any_of(
      plan.cuts, [](const auto& named) { return is_index(named.second) || named.second.how == Cut::How::table; });
  const bool cut_across = plan.rows_axis != description.batch_axis && !plan.cuts.empty();
  const bool narrow = plan.whole_widths || plan.filler == Filler::longest;
  if (!narrow && !holds_indices && !cut_across) return std::nullopt;
  // A script's loss may well mask the padding, and then its weights are what differs.
  if (given.is_script() && !given.raised() && is_only_weighting(given)) return std::nullopt;
  // The step may have made those arguments rightly from each rank's rows.
  const bool outputs_differ = std::ranges::any_of(given.outcome.tensors, [](const JudgedTensor& one) {
    return one.error.role == TensorRole::output && one.differs();
  });
  if (!outputs_differ && !narrow && !given.raised()) return std::nullopt;
  if (!outputs_differ && !given.raised() && !description.sees_loss) {
    // Only the amount of padding differs, which the stand-in for the loss counts and the script's own may mask.
    return Diagnosis{.findings = {{.code = kLossWeighting.name()}}, .repaired = given.trial, .against_series = true};
  }
  if (!narrow && !description.has_shard && !description.has_collate) {
    return Diagnosis{.skip = fmt::format("cutting the finished batch into runs of rows breaks `{}`; give the scenario "
                                         "`batch_dim`, `shard` or `collate`",
                                         plan.cuts.begin()->first)};
  }
  for (SplitFinding& one : split_findings(search, {})) {
    if (one.wording != (narrow ? &kNarrowShard : &kWholeBatchIndex)) continue;
    locate(one, given, search);
    return Diagnosis{.findings = {one.finding},
                     .repaired = given.raised() ? std::nullopt : std::optional(given.trial),
                     .against_series = true,
                     .proven = true};
  }
  return std::nullopt;
}

std::optional<Diagnosis> search_split(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.against == Against::nothing || given.has_right_forward() ||
      (given.is_script() && given.on_ranks() && given.against != Against::whole))
    return std::nullopt;
  PlanSearch search = search_for(given);
  // The wrapper refuses a scalar, so a script that got past it passes one on one GPU only, where the search runs.
  if (given.is_script() && given.on_replicas() && !given.raised())
    std::erase_if(search.plan.cuts, [&](const auto& cut) { return search.seen.at(cut.first) == "shape ()"; });
  if (!search.found || search.plan.empty()) return std::nullopt;
  if (given.on_ranks()) return on_ranks(given, search);

  Trial trial = given.trial;
  trial.plan = merged(search.plan, given.trial.plan);
  std::vector<SplitFinding> found = split_findings(search, given.trial.plan);
  if (found.empty() || (!search.exact && !given.helps(trial))) return std::nullopt;
  for (SplitFinding& one : found) locate(one, given, search);
  // Among the faults on the way in, the one that the user has seen comes first.
  const auto outputs =
      std::ranges::find_if(found, [&](const SplitFinding& one) { return one.without.joins != search.plan.joins; });
  std::stable_partition(found.begin(), outputs, [](const SplitFinding& one) { return one.shows_first; });
  Diagnosis diagnosis{.repaired = trial, .proven = search.exact};
  for (const SplitFinding& one : found) diagnosis.findings.push_back(one.finding);
  return diagnosis;
}

const Experiment kSearchSplitExperiment(Stage::split, 20, search_split);

}  // namespace

}  // namespace dpcheck
