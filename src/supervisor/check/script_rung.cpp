#include "supervisor/check/script_rung.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/check/coverage.h"
#include "supervisor/check/other_draws.h"
#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/judge/script_steps.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int64_t kMostGradientEntries = 100'000'000;  // in one record

bool same_line(const Location& one, const Location& other) { return one.file == other.file && one.line == other.line; }

bool has_activation_collectives(const RankNotes& notes) {
  return std::ranges::any_of(notes.collectives, [&](const CollectiveNote& call) {
    return call.of_activations && call.step >= 0 && call.operation != "broadcast" &&
           call.step < std::ssize(notes.updates);
  });
}

}  // namespace

// DDP raises some of its errors on one rank too. Ranks that average by hand get past those.
bool ScriptRung::is_wrappers_error(const Failure& failure) {
  if (!runner_.has_ranks() || runner_.notes()[0].wrappers.empty() || failure.step < 0) return false;
  Trial by_hand = with_steps(runner_.watched(), failure.step + 1);
  by_hand.wrapping = Wrapping::series;
  return !runner_.run(by_hand).failure;
}

// Returns whether the updates can still be compared.
bool ScriptRung::explain_failure(const Failure& failure) {
  check_.progress("finding the cause");
  const Trial& watched = runner_.watched();
  if (failure.kind == Failure::Kind::exception && !is_wrappers_error(failure)) {
    const Trial one = with_steps({.strategy = watched.strategy,
                                  .devices = watched.devices,
                                  .repairs = watched.repairs,
                                  .probes = {Probe::watch}},
                                 std::max(failure.step, 0) * watched.gpus + 2);
    const Outcome alone = check_.judge.assess(one, Against::nothing);
    if (!alone.raises() || !same_line(alone.run.failure->where, failure.where)) return true;
    RunResult on_one{std::nullopt, one.devices, 1};
    const Investigation found = log_.examine(one, Against::nothing, alone, on_one);
    log_.add_run(on_one);
    repairs_ = found.trial.repairs;
    unexplained_.reset();
    run_.status = RunResult::Status::failed;
    return !found.blocked();
  }
  const Investigation found =
      log_.examine(watched, Against::nothing, check_.judge.assess(watched, Against::nothing), run_);
  unexplained_.reset();
  if (!found.blocked()) {
    repairs_ = found.trial.repairs;
    std::erase_if(repairs_, [](const Repair& repair) { return repair.name == repair::kEvenPasses.name; });
  }
  return failure.step > 0 && !found.blocked();
}

Trial ScriptRung::first_trial() const {
  const std::vector<RankNotes>& ranks = runner_.notes();
  const std::vector<UpdateNote>& updates = ranks[0].updates;
  const std::optional<Failure> failure = loop_.failure();
  int steps = steps_;
  if (!updates.empty() && !check_.declared.steps && !check_.options.thorough)
    steps = static_cast<int>(std::clamp<int64_t>(
        kMostGradientEntries / ((loop_.sharding ? loop_.sharding->elements : updates[0].count_weights()) + 1), 2,
        steps));
  Trial trial = runner_.watched();
  std::tie(trial.probes, trial.repairs, trial.precision) = std::tuple(std::set<Probe>(), repairs_, Precision::float64);
  trial.repairs.insert(runner_.watched().repairs.begin(), runner_.watched().repairs.end());
  if (loop_.sharding) {
    steps = std::max(std::min(steps, common_updates(ranks)), first_drift(loop_).value_or(0));
  } else if (runner_.has_ranks()) {
    if (common_updates(ranks) > 0 || failure) steps = std::min(steps, common_updates(ranks));
    // Gradients that differ are a fault only if the weights then do. A script may average those instead.
    const std::optional<int> unlike = first_unlike(ranks, &UpdateNote::gradients);
    const bool drifts = first_unlike(ranks, &UpdateNote::weights) || (unlike && *unlike + 2 >= common_updates(ranks));
    if (unlike && drifts) steps = std::max(steps, *unlike + 1);
    if (unlike && !drifts) trial.repairs.insert(repair::kAverageGradients);
  }
  if (unexplained_) steps = std::max(steps, unexplained_->step + 1);
  if (std::ranges::any_of(ranks, [](const RankNotes& notes) { return !notes.clips.empty(); }))
    trial.repairs.insert(repair::kNoClipping);
  return with_steps(trial, std::max(steps, 1));
}

// In float64 where the script allows, since rounding then lies nine orders below any fault.
std::optional<Trial> ScriptRung::runnable(Trial trial) {
  std::optional<Failure> failure;
  for (const Precision precision : {Precision::float64, Precision::model}) {
    trial.precision = check_.judge.reference_precision = precision;
    const std::optional<Failure> before = std::exchange(failure, runner_.run(trial).failure);
    const bool is_own = failure && unexplained_ && same_line(failure->where, unexplained_->where);
    // With its repairs the script may get as far as another fault, and then it does so in both precisions.
    const bool is_next = failure && before && !repairs_.empty() && same_line(failure->where, before->where);
    if (!is_own && !is_next && (failure || unexplained_)) continue;
    if (before && !failure)
      add_once(check_.result.notes,
               fmt::format("float64 cannot run ({}), so the comparison has the model's own precision",
                           first_line(before->message)));
    return trial;
  }
  if (failure)
    loop_.not_checked("the loss and the updates, since the script fails when it is run again: " +
                      first_line(failure->message));
  return std::nullopt;
}

// The way of dealing under which one GPU's model gets the same rows for longest.
std::optional<Trial> ScriptRung::find_reference(const Trial& trial) {
  const RankNotes& seen = runner_.notes()[0];
  std::vector<std::string> ways{"joined"};
  if (!runner_.has_ranks()) ways = {"first", "unsplit"};
  // Statistics and negatives that the ranks share would be another thing in each of these.
  const bool by_variables = trial.has(repair::kDealVariables);
  if (runner_.has_ranks() && (by_variables || !seen.batches.empty()) &&
      (loop_.sharding || !has_activation_collectives(seen))) {
    ways.emplace_back("turns");
    if (!by_variables && !loop_.sharding) ways.emplace_back("every");
  }
  const TrialRun many = runner_.run(trial);
  const int wanted = many.ranks.empty() ? 0
                     : many.failure     ? many.failure->step
                                        : static_cast<int>(many.ranks[0].steps.size());
  std::optional<Trial> best;
  int longest = many.failure ? -1 : 0;
  why_no_reference_ = "one GPU gives the model other rows than the ranks do together";
  for (const std::string& way : ways) {
    if (best && (way == "every" || longest >= wanted)) break;
    const Trial dealt = trial.with({repair::kDeal, way});
    const TrialRun one = check_.judge.run_kept(check_.judge.reference_for(dealt, Against::whole));
    if (one.failure && way == ways.front())
      why_no_reference_ = "the script fails on one GPU with the same rows: " + first_line(one.failure->message);
    if (one.failure && (one.failure->step <= 0 || many.failure)) continue;
    const std::vector<UpdateNote>& updates = one.notes->front().updates;
    if (!loop_.sharding && !updates.empty() && !seen.updates.empty() && updates[0].sizes != seen.updates[0].sizes) {
      why_no_reference_ = "the optimiser has other parameters on one GPU";
      return std::nullopt;
    }
    const int steps = std::min(matching_steps(one, many), one.failure ? one.failure->step : INT_MAX);
    if (steps <= longest || (many.failure && steps < wanted)) continue;
    longest = steps;
    best = many.failure || steps >= wanted ? dealt : with_steps(dealt, steps);
  }
  return best;
}

// With the last rank's variables alone, one GPU has that rank's loss only if the loss takes nothing from elsewhere.
bool ScriptRung::repeats_last_rank(const Trial& dealt) {
  Trial alone = dealt;
  std::erase_if(alone.repairs, [](const Repair& one) { return one.name == repair::kDeal.name; });
  const TrialRun many = runner_.run(alone);
  const TrialRun one = runner_.run(check_.judge.reference_for(alone.with({repair::kDeal, "last"}), Against::whole));
  return !one.failure && !many.failure &&
         std::ranges::equal(
             one.notes->front().updates, many.notes->back().updates,
             [](const UpdateNote& own, const UpdateNote& theirs) {
               return std::abs(std::strtod(own.loss.c_str(), nullptr) / std::strtod(theirs.loss.c_str(), nullptr) - 1) <
                      1e-5;
             });
}

// Which variables make up a batch, and along which axis, is a guess. It counts if one GPU then agrees, or if a rerun
// confirms a cause that no wrong guess can feign.
std::optional<Investigation> ScriptRung::compare_by_variables(const Trial& trial) {
  const std::string why = why_no_reference_;
  const std::optional<Trial> dealt = find_reference(trial.with(repair::kDealVariables));
  why_no_reference_ = why;
  if (!dealt) return std::nullopt;
  const Outcome outcome = check_.judge.assess(*dealt, Against::whole);
  if (!outcome.agrees() && !loop_.sharding && ranks_share_inputs(outcome.run)) return std::nullopt;
  Investigation found = investigate({check_.judge, *dealt, Against::whole, outcome},
                                    {check_.declared.accept, [](const Finding&) { return false; }});
  const auto is_sure = [&](const Finding& finding) {
    const bool by_elimination = found.against == Against::series && finding.code == kRowsInteract.name();
    return finding.confirmed && (!by_elimination || (finding.warning && repeats_last_rank(*dealt)));
  };
  if (found.blocked() || !std::ranges::all_of(found.findings, is_sure)) return std::nullopt;
  run_.shard_rows = shard_rows(outcome.run, 0);
  log_.add(found, outcome, run_);
  return found;
}

// Clipping hides a wrong factor, so it was off until now.
void ScriptRung::check_clipping(const Investigation& sound) {
  Trial clipped = sound.trial;
  if (sound.against != Against::whole || clipped.has(repair::kMeanOfRanks) ||
      clipped.repairs.erase(repair::kNoClipping) == 0)
    return;
  const Outcome outcome = check_.judge.assess(clipped, Against::whole);
  if (outcome.raises() || outcome.reference_failed) return loop_.not_checked("the gradients after clipping");
  if (outcome.agrees()) return loop_.checked("the same gradients after clipping");
  const std::vector<RankNotes>& ranks = runner_.notes();
  run_.status = RunResult::Status::failed;
  loop_.report(
      {.code = kUpdateMismatch.name(),
       .message = "the gradients are clipped by another norm than on one GPU",
       .where =
           std::ranges::max(ranks, {}, [](const RankNotes& notes) { return notes.clips.size(); }).clips.front().site,
       .evidence = {outcome.differences.empty() ? "the ranks' gradients differ after clipping"
                                                : "after clipping, " + describe_difference(outcome.differences.back())},
       .fix = loop_.sharding
                  ? "clip by the norm of the whole gradient: call FSDP's own `model.clip_grad_norm_`, or sum the "
                    "squared norms of the ranks' parts, with each copy counted once"
                  : "clip once, on every rank, after the gradients have been averaged and before the optimiser's step",
       .batch = outcome.step()},
      "without clipping, all gradients agree");
}

void ScriptRung::describe(const Investigation& found) {
  std::set<int> steps;
  for (const JudgedTensor& one : found.outcome.tensors) steps.insert(one.error.step);
  if (steps.empty() || found.blocked()) return;
  check_.result.coverage.batches = static_cast<int>(steps.size());
  add_coverage(found.outcome, check_.result);
  std::erase_if(check_.result.notes, [](const std::string& note) { return note.starts_with("the ranks' `"); });
  if (found.outcome.run.any(&Observation::drew_random))
    add_once(check_.result.notes, "dropout and other random draws were made constant, and so independent of the split");
  const bool on_every_rank = found.trial.subjects_of(repair::kDeal).contains("every");
  const char* reference = found.against == Against::series ? "the same shards without the wrapper"
                          : on_every_rank                  ? "ranks that each have all the rows"
                                                           : "one GPU with the same rows and weights";
  loop_.checked(fmt::format("the {} of {}{}, against {}",
                            check_.result.coverage.gradients > 0 ? "gradients" : "outputs",
                            counted(std::ssize(steps), check_.result.coverage.gradients > 0 ? "update" : "step"),
                            found.trial.has(repair::kNoClipping) ? " before clipping" : "", reference));
  if (on_every_rank && found.against == Against::whole)
    loop_.not_checked("a constant factor in the loss, since " + why_no_reference_);
}

void ScriptRung::compare() {
  check_.progress("the updates, against one GPU");
  const std::optional<Trial> trial = runnable(first_trial());
  if (!trial) return;
  std::optional<Trial> matched = find_reference(*trial);
  std::optional<Outcome> outcome =
      matched ? std::optional(check_.judge.assess(*matched, Against::whole)) : std::nullopt;
  // Then nothing shows which rows each rank's loss takes, nor that one GPU takes them all.
  if (outcome && !loop_.sharding && !outcome->differences.empty() && ranks_share_inputs(outcome->run) &&
      runner_.notes()[0].batches.empty())
    matched.reset();
  if (!matched && runner_.has_ranks() && !unexplained_) {
    if (const std::optional<Investigation> found = compare_by_variables(*trial)) {
      describe(*found);
      compared_ = true;
      return check_after_update(*found);
    }
  }
  if (!matched) {
    loop_.not_checked("the loss, against one GPU: " + why_no_reference_);
    if (!runner_.has_ranks() || loop_.sharding) return;
    outcome = check_.judge.assess(*trial, Against::series);
  }
  run_.shard_rows = shard_rows(outcome->run, 0);
  const Investigation found =
      log_.examine(matched.value_or(*trial), matched ? Against::whole : Against::series, *outcome, run_);
  if (outcome->raises()) unexplained_.reset();
  describe(found);
  if (!matched) return;
  compared_ = !found.outcome.tensors.empty() || found.has_fault();
  const TrialRun one = check_.judge.run_kept(check_.judge.reference_for(*matched, Against::whole));
  calls_differ_ = !one.ranks.empty() && !outcome->run.ranks.empty() && !one.ranks[0].steps.empty() &&
                  !outcome->run.ranks[0].steps.empty() &&
                  one.ranks[0].steps[0].argument_elements != outcome->run.ranks[0].steps[0].argument_elements;
  if (!found.blocked()) check_after_update(found);
}

void ScriptRung::compare_sharded(const Sharding& sharding) {
  const auto has_error = [&] {
    return std::ranges::any_of(check_.result.findings,
                               [](const Finding& one) { return !one.warning && !one.accepted; });
  };
  if (std::ranges::any_of(runner_.notes()[0].updates, &UpdateNote::stale)) return;  // it has no gradients to compare
  why_no_reference_ = sharding.why_no_layout;
  if (sharding.why_no_layout.empty()) {
    compare();
  } else {
    loop_.not_checked("the gradients, against one GPU: " + sharding.why_no_layout);
  }
  if (!has_error()) report_drift(loop_);
  if (compared_ && sharding.is_guessed)
    loop_.not_checked("where the shards that each rank draws for itself lie in the whole weight");
  if (!compared_ && !has_error())
    check_.result.doubts.emplace_back("the sharded model got only the checks that need no run on one GPU");
}

void ScriptRung::check_after_update(const Investigation& sound) {
  check_clipping(sound);
  if (!sound.trial.has(repair::kDealVariables) && sound.against == Against::whole && sound.findings.empty())
    check_other_draws(check_, log_, sound, run_);
  if (!runner_.has_ranks() || sound.trial.subjects_of(repair::kDeal).contains("every")) return;
  check_.progress("the evaluation, against one GPU");
  check_metrics(loop_, sound.trial);
}

void ScriptRung::check() {
  const Trial& watched = runner_.watched();
  const TrialRun first = runner_.run(watched);
  run_ = {watched.strategy, watched.devices, watched.gpus};
  run_.transport = first.ranks.empty() ? "" : first.ranks[0].transport;
  if (!loop_.failure_explained) unexplained_ = first.failure;
  const std::vector<RootNote>& roots = runner_.notes()[0].roots;
  const bool spreads =
      runner_.has_ranks() ||
      std::ranges::any_of(runner_.notes()[0].wrappers, [](const WrapperNote& wrapper) { return wrapper.gpus > 1; }) ||
      std::ranges::any_of(roots, [](const RootNote& root) { return root.gpus.size() > 1; });
  try {
    const bool goes_on = (!unexplained_ || explain_failure(*unexplained_)) && spreads &&
                         (!first.failure || first.failure->step >= 0 || unexplained_);
    if (goes_on && loop_.sharding) {
      compare_sharded(*loop_.sharding);
    } else if (goes_on && weights_reunite(runner_.notes())) {
      loop_.not_checked("the updates, since the ranks' weights part and meet again, as in local SGD");
    } else if (goes_on && (!loop_.failure_explained || !first.failure || common_updates(runner_.notes()) > 0)) {
      compare();
    }
  } catch (const CannotCheck& error) {
    check_.result.doubts.push_back("the script could not be compared with one GPU: " + first_line(error.what()));
  }
  // It does not come back with fixed draws and weights, so only the run that had it can be studied.
  if (unexplained_) log_.examine(watched, Against::nothing, check_.judge.assess(watched, Against::nothing), run_);
  if (!std::ranges::all_of(check_.result.findings, &Finding::accepted)) run_.status = RunResult::Status::failed;
  if (compared_ && check_.result.runs.empty()) log_.add_run({std::nullopt, watched.devices, 1});
  if (spreads && (run_.status == RunResult::Status::failed || check_.result.coverage.batches > 0)) log_.add_run(run_);
}

}  // namespace dpcheck
