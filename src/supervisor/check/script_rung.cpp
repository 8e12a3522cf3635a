#include "supervisor/check/script_rung.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "supervisor/check/coverage.h"
#include "supervisor/check/other_draws.h"
#include "supervisor/check/script_stages.h"
#include "supervisor/check/script_updates.h"
#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/judge/script_steps.h"
#include "supervisor/judge/wording.h"
#include "supervisor/workers/budget.h"

namespace dpcheck {
namespace {

bool same_line(const Location& one, const Location& other) { return one.file == other.file && one.line == other.line; }

// How many updates fit the time for one comparison. Weights alone do not tell, since large pictures cost much more. The
// fastest update is the measure, since others may include an evaluation.
int64_t affordable_updates(const std::vector<UpdateEntry>& updates) {
  double fastest = updates.size() > 1 ? INFINITY : 0;
  for (size_t next = 1; next < updates.size(); ++next)
    fastest = std::min(fastest, updates[next].time - updates[next - 1].time);
  return static_cast<int64_t>(budget::kComparedSeconds / std::max(fastest, 1e-3));
}

// The first update that lies elsewhere in the loop on one GPU, such as in another epoch.
std::optional<int> first_elsewhere(const TrialRun& many, const TrialRun& one) {
  if (many.journals->empty() || one.journals->empty()) return std::nullopt;
  const std::vector<UpdateEntry>& updates = many.journals->front().updates;
  const auto place = [](const UpdateEntry& update) {
    return std::tuple(update.update, update.epochs, update.counters);
  };
  const auto own = std::ranges::mismatch(updates, one.journals->front().updates, {}, place, place).in1;
  return own == updates.end() ? std::nullopt : std::optional(static_cast<int>(own - updates.begin()));
}

}  // namespace

bool ScriptRung::is_late(const Failure& failure) const {
  const std::vector<BatchRecipe>& computed = runner_.watched().batches;
  return failure.step > 0 && failure.step < std::ssize(computed) && computed[failure.step].index > failure.step;
}

// Returns whether the updates can still be compared.
bool ScriptRung::explain_failure(const Failure& failure) {
  check_.progress("finding the cause");
  const Trial& watched = runner_.watched();
  if (failure.kind == Failure::Kind::exception) {
    const Trial one = with_steps(
        {.strategy = watched.strategy,
         .devices = watched.devices,
         .probes = {Probe::watch, Probe::provenance},
         .feed = watched.feed},
        is_late(failure) ? static_cast<int>(watched.batches.size()) : std::max(failure.step, 0) * watched.gpus + 2);
    const Outcome alone = check_.judge.assess(one, Against::nothing);
    if (!alone.raises() || !same_line(alone.run.failure->where, failure.where)) return true;
    RunResult on_one{std::nullopt, one.devices, 1};
    const Investigation found = log_.examine(one, Against::nothing, alone, on_one);
    log_.add_run(on_one);
    repairs_ = found.trial.repairs;
    unexplained_.reset();
    run_.status = RunResult::Status::failed;
    // What ran before the script's own error is still compared.
    if (found.blocked()) steps_ = std::min(steps_, failure.step);
    return steps_ > 0;
  }
  const Investigation found =
      log_.examine(watched, Against::nothing, check_.judge.assess(watched, Against::nothing), run_);
  unexplained_.reset();
  if (!found.blocked()) {
    repairs_ = found.trial.repairs;
    std::erase_if(repairs_, [](const Repair& repair) { return repair.name == repair::kEvenEpochs.name; });
  }
  return failure.step > 0 && !found.blocked();
}

Trial ScriptRung::first_trial() const {
  const std::vector<RankJournal>& ranks = runner_.journals();
  const std::vector<UpdateEntry>& updates = ranks[0].updates;
  const std::optional<Failure> failure = loop_.failure();
  int steps = steps_;
  if (!updates.empty() && !check_.declared.steps && !check_.options.thorough)
    steps = static_cast<int>(std::clamp<int64_t>(
        std::min(
            budget::kComparedWeights / ((loop_.sharding ? loop_.sharding->elements : count_weights(updates[0])) + 1),
            affordable_updates(updates)),
        std::min(2, steps), steps));
  Trial trial = runner_.watched();
  std::tie(trial.probes, trial.repairs, trial.precision) = std::tuple(std::set<Probe>(), repairs_, Precision::float64);
  if (loop_.sharding) {
    steps = std::max(std::min(steps, common_updates(ranks)), first_drift(loop_).value_or(0));
  } else if (runner_.has_ranks()) {
    if (common_updates(ranks) > 0 || failure) steps = std::min(steps, common_updates(ranks));
    // Gradients that differ are a fault only if the weights then do. A script may average those instead.
    const std::optional<int> unlike = first_unlike(ranks, &UpdateEntry::gradients);
    const bool drifts = first_unlike(ranks, &UpdateEntry::weights) || (unlike && *unlike + 2 >= common_updates(ranks));
    if (unlike && drifts && updates[*unlike].update == *unlike) steps = std::max(steps, *unlike + 1);
    if (unlike && !drifts) trial.repairs.insert(repair::kAverageGradients);
  }
  if (unexplained_ && is_late(*unexplained_)) {
    const int first = first_rounds(ranks[0]);
    trial.batches.erase(trial.batches.begin() + first, trial.batches.begin() + std::max(unexplained_->step - 1, first));
    steps = first + 2;
  } else if (unexplained_) {
    steps = std::max(steps, unexplained_->step + 1);
  }
  if (std::ranges::any_of(ranks, [](const RankJournal& journal) { return !journal.clips.empty(); }))
    trial.repairs.insert(repair::kNoClipping);
  return with_steps(trial, std::max(steps, 1));
}

// In float64 where the script allows, since rounding then lies nine orders below any fault.
std::optional<Trial> ScriptRung::runnable(Trial trial) {
  std::optional<Failure> failure;
  for (const Precision precision : {Precision::float64, Precision::model}) {
    if (precision == Precision::float64 && !runner_.journals()[0].engines.empty()) {
      add_once(check_.result.notes, "DeepSpeed has no float64, so the comparison has the model's own precision");
      continue;
    }
    trial.precision = check_.judge.reference_precision = precision;
    const std::optional<Failure> before = std::exchange(failure, runner_.run(trial).failure);
    const bool is_own = failure && unexplained_ && same_line(failure->where, unexplained_->where);
    // With its repairs the script may run on to its next fault. That one fails at the same line in both precisions.
    const bool is_next = failure && !repairs_.empty() &&
                         (before ? same_line(failure->where, before->where) : precision == Precision::model);
    if (!is_own && !is_next && (failure || unexplained_)) continue;
    if (before && !failure)
      add_once(check_.result.notes,
               fmt::format("float64 cannot run ({}), so the comparison has the model's own precision",
                           first_line(before->message)));
    return trial;
  }
  if (failure)
    skip(
        fmt::format("the script fails when it is run again: {}\n{}", first_line(failure->message), failure->traceback));
  return std::nullopt;
}

// Gives one GPU the last rank's variables. If it then has that rank's loss, no input of the loss was overlooked.
bool ScriptRung::repeats_last_rank(const Trial& dealt) {
  const TrialRun many = runner_.run(dealt);
  const TrialRun one = runner_.run(check_.judge.reference_for(dealt.with(Deal::last), Against::whole));
  return !one.failure && !many.failure && dealt.feed.reference_ranks == 1 &&
         std::ranges::equal(
             one.journals->front().updates, many.journals->back().updates,
             [](const UpdateEntry& own, const UpdateEntry& theirs) {
               return std::abs(std::strtod(own.loss.c_str(), nullptr) / std::strtod(theirs.loss.c_str(), nullptr) - 1) <
                      1e-5;
             });
}

// Which variables make up a batch, and along which axis, is a guess. It counts if one GPU then agrees, or if a rerun
// confirms a cause that no wrong guess can feign.
std::optional<Investigation> ScriptRung::compare_by_variables(Trial trial) {
  trial.feed.deals_variables = true;
  std::optional<Trial> dealt = references_.find(trial);
  if (!dealt) return std::nullopt;
  const Outcome outcome = assess(*dealt);
  if (!repeats(*dealt, outcome)) return std::nullopt;
  if (!outcome.agrees() && !loop_.sharding && ranks_share_inputs(outcome.run)) return std::nullopt;
  Investigation found = investigate({check_.judge, *dealt, Against::whole, outcome},
                                    {check_.declared.accept, [](const Finding&) { return false; }});
  const auto is_sure = [&](const Finding& finding) {
    const bool by_elimination = found.against == Against::series && finding.code == kRowsInteract.name();
    return finding.confirmed && (!by_elimination || (finding.warning && repeats_last_rank(*dealt)));
  };
  if (found.blocked() || !std::ranges::all_of(found.findings, is_sure)) {
    // One GPU's own epoch is longer, so from the ranks' second one on the two may rightly compute other things.
    const TrialRun one = check_.judge.run_kept(check_.judge.reference_for(*dealt, Against::whole));
    const int step = outcome.step();
    const bool has_parted = step > 1 && step < std::ssize(trial.batches) && first_elsewhere(outcome.run, one) == step;
    return has_parted ? compare_by_variables(with_steps(trial, step)) : std::nullopt;
  }
  run_.shard_rows = shard_rows(outcome.run, 0);
  log_.add(found, outcome, run_);
  return found;
}

// Ranks that end backward with gradients of their own may have the optimiser sum them. Then the step decides.
Outcome ScriptRung::assess(Trial& matched) {
  Outcome outcome = check_.judge.assess(matched, Against::whole);
  if (outcome.differences.empty() || !matched.has(repair::kAverageGradients)) return outcome;
  const Trial summed = matched.with(Repair(repair::kMeanOfRanks).by(matched.gpus));
  Outcome other = check_.judge.assess(summed, Against::whole);
  if (!other.agrees()) return outcome;
  matched = summed;
  return other;
}

// The control: a difference counts only if two runs of one side have none between them.
bool ScriptRung::repeats(const Trial& matched, const Outcome& outcome) {
  if (outcome.differences.empty() || outcome.raises() || outcome.desync) return true;
  const auto is_repeated = [&](const Trial& trial, const TrialRun& first) {
    Trial again = with_steps(trial, outcome.step() + 1);
    again.reseed = 1;
    again.probes.insert(Probe::provenance);  // the experiments will want that of a set-up
    const TrialRun repeat = runner_.run(again);
    return repeat.failure || check_.judge.between_repeats(first, repeat, matched).empty();
  };
  if (is_repeated(matched, outcome.run)) return true;
  // Replicas may race for what they share, and then that is the fault.
  const Trial reference = check_.judge.reference_for(matched, Against::whole);
  if (matched.has_replicas() && is_repeated(reference, check_.judge.run_kept(reference))) return true;
  skip(
      "two runs of the script differ by themselves, with the same rows, weights and draws, as when a loss reads the "
      "clock");
  return false;
}

void ScriptRung::skip(const std::string& why) {
  if (check_.result.checks[CheckId::updates].status != Claim::Status::skipped)
    loop_.skipped(CheckId::updates, "the loss and the updates, since " + why);
}

void ScriptRung::describe(const Investigation& found) {
  std::set<int> steps;
  for (const JudgedTensor& one : found.outcome.tensors) steps.insert(one.error.step);
  compared_ = !steps.empty() || found.has_fault();
  on_one_gpu_ = found.trial.feed.reference_ranks == 1;
  for (const Finding& finding : found.findings) {
    if (!finding.accepted) check_.result.checks.failed(CheckId::updates, finding.message);
  }
  if (steps.empty() || found.blocked()) return;
  check_.result.coverage.batches = static_cast<int>(steps.size());
  add_coverage(found.outcome, check_.result);
  std::erase_if(check_.result.notes, [](const std::string& note) { return note.starts_with("the ranks' `"); });
  if (found.outcome.run.any(&Observation::drew_random))
    add_once(check_.result.notes, "dropout and other random draws were made constant, and so independent of the split");
  const bool trains = check_.result.coverage.gradients > 0;
  loop_.held(
      CheckId::updates,
      fmt::format(
          "the {} of {}{}, against {}{}", trains ? "gradients" : "outputs",
          counted(std::ssize(steps), trains ? "update" : "step"),
          found.trial.has(repair::kNoClipping) ? " before clipping" : "", describe_reference(found.trial),
          found.against == Against::series ? ", and for what is accepted against the same shards in series" : ""));
}

void ScriptRung::compare() {
  check_.progress(describe_stage(ScriptStage::updates));
  const std::optional<Trial> trial = runnable(first_trial());
  if (!trial) return;
  std::optional<Trial> matched = references_.find(*trial);
  std::optional<Outcome> outcome = matched ? std::optional(assess(*matched)) : std::nullopt;
  // With equal inputs and no loader, we cannot tell which rows each rank's loss uses, so this reference proves nothing.
  if (outcome && !loop_.sharding && !outcome->differences.empty() && ranks_share_inputs(outcome->run) &&
      runner_.journals()[0].batches.empty())
    matched.reset();
  if (!matched && runner_.has_ranks() && !unexplained_) {
    if (const std::optional<Investigation> found = compare_by_variables(*trial)) {
      describe(*found);
      return check_after_update(*found);
    }
  }
  if (!matched) return compare_without_reference(*trial);
  if (!repeats(*matched, *outcome)) return;
  run_.shard_rows = shard_rows(outcome->run, 0);
  // A slow script's experiments need only the update that differs.
  if (!outcome->differences.empty() && outcome->step() == 0 && !check_.declared.steps &&
      affordable_updates(runner_.journals()[0].updates) < steps_ && !check_.options.thorough) {
    matched = with_steps(*matched, 1);
    outcome = assess(*matched);
  }
  const Investigation found = log_.examine(*matched, Against::whole, *outcome, run_);
  if (outcome->raises()) unexplained_.reset();
  describe(found);
  const TrialRun one = check_.judge.run_kept(check_.judge.reference_for(*matched, Against::whole));
  calls_differ_ = !one.ranks.empty() && !outcome->run.ranks.empty() && !one.ranks[0].steps.empty() &&
                  !outcome->run.ranks[0].steps.empty() &&
                  one.ranks[0].steps[0].argument_elements != outcome->run.ranks[0].steps[0].argument_elements;
  if (!found.blocked()) check_after_update(found);
}

// Without a reference, a crash or ranks that drift apart are still faults. The script cannot pass this way.
void ScriptRung::compare_without_reference(const Trial& trial) {
  const std::string& why = references_.why_none();
  skip((why.empty() ? "nothing shows which rows each rank's loss takes" : why) +
       (runner_.has_ranks() ? "\nIf the script takes its GPU count or its batch size from its arguments, give one "
                              "GPU's with --one-gpu-with"
                            : ""));
  if (!runner_.has_ranks() || loop_.sharding) return;
  const Outcome alone = check_.judge.assess(trial, Against::nothing);
  if (alone.agrees()) return;
  log_.examine(trial, Against::series, check_.judge.assess(trial, Against::series), run_);
  if (alone.raises()) unexplained_.reset();
}

void ScriptRung::compare_sharded(const Sharding& sharding) {
  if (std::ranges::any_of(runner_.journals()[0].updates, &UpdateEntry::stale))
    return skip("the optimiser's parameters get no gradients");
  sharding.why_no_layout.empty() ? compare() : skip(sharding.why_no_layout);
  if (std::ranges::all_of(check_.result.findings, [](const Finding& one) { return one.warning || one.accepted; }))
    report_drift(loop_);
  if (compared_ && sharding.is_guessed)
    loop_.not_checked("where the shards that each rank draws for itself lie in the whole weight");
}

void ScriptRung::check_after_update(const Investigation& sound) {
  check_clipping(check_.judge, loop_, sound);
  if (std::ranges::all_of(sound.findings, &Finding::accepted)) {
    check_steps(check_.judge, loop_, sound);
  } else if (std::ranges::all_of(sound.findings, &Finding::warning)) {
    loop_.skipped(CheckId::steps, "the optimiser's steps, since the gradients differ");
  }
  // Nothing else says whether the optimiser makes up for that factor.
  const Claim& steps = check_.result.checks[CheckId::steps];
  if (sound.trial.has(repair::kAverageGradients) && sound.trial.has(repair::kMeanOfRanks) &&
      steps.status == Claim::Status::skipped)
    check_.result.doubts.push_back(steps.text);
  if (!sound.trial.feed.deals_variables && sound.against == Against::whole && sound.findings.empty()) {
    const size_t known = check_.result.findings.size();
    check_other_draws(check_, log_, sound, run_);
    if (check_.result.findings.size() > known)
      check_.result.checks.failed(CheckId::updates, check_.result.findings[known].message);
  }
  compare_late(sound);
  if (!runner_.has_ranks()) return;
  check_.progress(describe_stage(ScriptStage::evaluation));
  check_evaluations(loop_, sound.trial);
}

// The control: what skipping ahead has done to the script's state would show in the round before too.
bool ScriptRung::is_due_to_phase(const Investigation& found, const Outcome& outcome, const LateUpdates& late) {
  const auto is_sure = [](const Finding& finding) {
    return finding.confirmed && (finding.code == kRanksOutOfSync.name() || finding.code == kLossWeighting.name());
  };
  if (!found.findings.empty() && is_sure(found.findings.front())) return true;
  const PhaseEntry* phase = late.phase_at(outcome.step());
  return phase != nullptr && check_.judge.assess(late.just_before(*phase, loop_.ranks()[0]), found.against).agrees();
}

void ScriptRung::compare_late(const Investigation& sound) {
  LateUpdates late = choose_late_updates(loop_, sound.trial, check_.options.thorough);
  const auto skip_late = [&](const std::string& why) {
    loop_.skipped(CheckId::late_updates, "the later updates in which something changes, since " + why);
  };
  if (late.left_out > 0)
    loop_.not_checked(counted(late.left_out, "later update") + " in which something changes; --thorough compares all");
  if (late.phases.empty()) return;
  if (sound.trial.has(repair::kWeighTerm) || loop_.failure()) return skip_late("a finding stands in the way");
  check_.progress(describe_stage(ScriptStage::late_updates));
  const TrialRun many = runner_.run(late.trial);
  const TrialRun one = check_.judge.run_kept(check_.judge.reference_for(late.trial, sound.against));
  if (many.journals->empty() || one.journals->empty()) return skip_late("the rerun ends before its model");
  int steps = std::min(matching_steps(one, many), one.failure ? one.failure->step : INT_MAX);
  steps = std::min(steps, first_elsewhere(many, one).value_or(steps));
  const bool fails_alone = many.failure && !one.failure && steps > 0 && steps >= many.failure->step;
  if (!fails_alone && steps <= first_rounds(loop_.ranks()[0]))
    return skip_late("one GPU does not get there with the same rows");
  if (!fails_alone && steps < std::ssize(many.ranks.at(0).steps)) late.trial = with_steps(late.trial, steps);
  const Outcome outcome = check_.judge.assess(late.trial, sound.against);
  if (!outcome.agrees()) {
    check_.progress("finding the cause");
    // Every experiment runs to the trial's last update, so the trial is cut soon after the one that differs.
    Trial up_to = with_steps(late.trial, std::min(outcome.step() + 2, static_cast<int>(late.trial.batches.size())));
    if (2 * up_to.batches.back().index > late.trial.batches.back().index) up_to = late.trial;
    Investigation found = investigate(
        {check_.judge, up_to, sound.against, up_to == late.trial ? outcome : check_.judge.assess(up_to, sound.against)},
        {check_.declared.accept, [](const Finding&) { return false; }});
    if (!is_due_to_phase(found, outcome, late))
      return skip_late("they differ after skipping ahead even where nothing changes");
    const PhaseEntry* phase = late.phase_at(outcome.step());
    for (Finding& finding : found.findings) {
      if (phase != nullptr && phase->has_new_line && !same_line(phase->site, finding.where))
        finding.related.push_back({phase->site, fmt::format("this line first runs in update {}", phase->first + 1)});
      if (!finding.accepted) check_.result.checks.failed(CheckId::late_updates, finding.message);
    }
    log_.add(found, outcome, run_);
  }
  std::vector<int> numbers;
  for (const PhaseEntry& phase : late.phases) {
    if (phase.first <= late.trial.batches.at(std::min<size_t>(steps, late.trial.batches.size()) - 1).index)
      numbers.push_back(phase.first + 1);
  }
  if (numbers.size() < late.phases.size())
    loop_.not_checked(fmt::format("update {} and those after it, which the reference does not reach with the same rows",
                                  late.phases[numbers.size()].first + 1));
  if (!numbers.empty())
    loop_.held(CheckId::late_updates,
               fmt::format("where new lines run, or the trained parameters or the loss change: update {}",
                           fmt::join(numbers, ", ")));
}

void ScriptRung::check() {
  const Trial& watched = runner_.watched();
  const TrialRun first = runner_.run(watched);
  run_ = {watched.strategy, watched.devices, watched.gpus};
  run_.transport = first.ranks.empty() ? "" : first.ranks[0].transport;
  if (!loop_.failure_explained) unexplained_ = first.failure;
  const std::vector<RootEntry>& roots = runner_.journals()[0].roots;
  spreads_ = runner_.has_ranks() ||
             std::ranges::any_of(runner_.journals()[0].wrappers,
                                 [](const WrapperEntry& wrapper) { return wrapper.gpus > 1; }) ||
             std::ranges::any_of(roots, [](const RootEntry& root) { return root.gpus.size() > 1; });
  try {
    const bool goes_on = (!unexplained_ || explain_failure(*unexplained_)) && spreads_ &&
                         (!first.failure || first.failure->step >= 0 || unexplained_);
    if (goes_on && loop_.sharding) {
      compare_sharded(*loop_.sharding);
    } else if (goes_on && weights_reunite(runner_.journals())) {
      skip("the ranks' weights part and meet again, as in local SGD");
    } else if (goes_on && (!loop_.failure_explained || !first.failure || common_updates(runner_.journals()) > 0)) {
      compare();
    }
  } catch (const CannotCheck& error) {
    check_.result.doubts.push_back("the script could not be compared with one GPU: " + first_line(error.what()));
    if (!compared_) loop_.skipped(CheckId::updates, check_.result.doubts.back());
  }
  // The failure does not recur with fixed draws and weights, so only the first run can be studied.
  if (unexplained_) log_.examine(watched, Against::nothing, check_.judge.assess(watched, Against::nothing), run_);
  report_unexplained_drift(loop_);
  if (!std::ranges::all_of(check_.result.findings, &Finding::accepted)) run_.status = RunResult::Status::failed;
  if (compared_ && on_one_gpu_ && check_.result.runs.empty()) log_.add_run({std::nullopt, watched.devices, 1});
  if (spreads_ && (run_.status == RunResult::Status::failed || check_.result.coverage.batches > 0)) log_.add_run(run_);
}

}  // namespace dpcheck
