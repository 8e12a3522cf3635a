#include "supervisor/check/script_patch.h"

#include <fmt/format.h>

#include "supervisor/judge/effects.h"
#include "supervisor/judge/script_steps.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int kMostSteps = 3;
constexpr int kUpdatesComputed = 72;  // before it skips ahead
constexpr int kControls = 3;          // a rounded time may come out the same twice

// An edit may give a rank the data set of rank 0, which all were meant to share.
std::string find_changed_dataset(const std::vector<RankJournal>& before, const std::vector<RankJournal>& after) {
  const auto holds = [](const RankJournal& journal, const IdentityEntry& dataset) {
    return std::ranges::count(journal.identities, dataset.digest, &IdentityEntry::digest) > 0;
  };
  for (size_t rank = 0; rank < std::min(before.size(), after.size()); ++rank) {
    for (const IdentityEntry& dataset : after[rank].identities) {
      const bool was_made = std::ranges::count(before[rank].identities, dataset.dataset, &IdentityEntry::dataset) > 0;
      if (was_made && !holds(before[rank], dataset) && !holds(before[0], dataset))
        return before.size() > 1 ? fmt::format("changes a data set of rank {}", rank) : "changes a data set";
    }
  }
  return "";
}

class SourceComparison {
 public:
  SourceComparison(ScriptRunner& runner, const ScenarioResult& result, const PatchedFiles& files)
      : runner_(runner), result_(result), files_(files) {}

  // Nothing if the two cannot be compared in this trial.
  std::optional<std::string> find_harm(const Trial& trial) {
    const TrialRun before = run({}, trial);
    // The fault may end the original on one GPU too, and then the steps up to there count.
    const int steps = before.failure ? before.failure->step : kMostSteps;
    if (before.ranks.empty() || steps <= 0) return std::nullopt;
    const TrialRun after = run(files_, trial);
    if (after.ranks.empty() || (after.failure && after.failure->step < steps)) return std::nullopt;
    const int alike = std::min(steps, matching_steps(before, after));
    const std::optional<bool> same = alike == 0 ? std::nullopt : compute_alike(runner_, before, after, trial, alike);
    if (!same) return std::nullopt;
    return *same ? compare_effects(trial) : kChangesOneGpu;
  }

 private:
  struct Ending {
    std::optional<Failure> failure;
    std::vector<UpdateEntry> updates;
    Effects effects;
    int last_update = 0;
  };

  TrialRun run(const PatchedFiles& files, const Trial& trial) {
    runner_.use_source(files);
    return runner_.run(trial);
  }

  bool is_diagnosed(const Failure& failure) const {
    const std::optional<Failure> seen = runner_.first_run().run.failure;
    const auto is_there = [&](const Location& where) {
      return where.file == failure.where.file && where.line == failure.where.line;
    };
    return (seen && is_there(seen->where)) || std::ranges::any_of(result_.findings, is_there, &Finding::where);
  }

  Ending run_to_end(const PatchedFiles& files, const Trial& trial) {
    const TrialRun ran = run(files, trial);
    if (ran.journals->empty()) return {ran.failure};
    return {ran.failure, ran.journals->front().updates,
            effects_of(ran.journals->front(), runner_.fence().written_files()), ran.journals->front().all_updates()};
  }

  // As far as the first run went. A time or a temporary name differs between two runs of one source too.
  std::string compare_effects(Trial trial) {
    trial = with_steps(trial, kUpdatesComputed);
    trial.probes = {Probe::printed};
    Ending before = run_to_end({}, trial);
    if (before.failure && !is_diagnosed(*before.failure))
      return fmt::format("{}, where that fails: {}", kCannotCompareSources, first_line(before.failure->message));
    if (before.failure) {
      trial.feed.course.last_update = std::max(before.last_update, 1);
      before = run_to_end({}, trial);
    }
    const Ending after = run_to_end(files_, trial);
    if (after.failure && !before.failure) return "then fails on one GPU";
    if (!std::ranges::equal(before.updates, after.updates, {}, &UpdateEntry::rates, &UpdateEntry::rates))
      return "changes one GPU's updates or their learning rates";
    Effects changed = changed_effects(before.effects, after.effects);
    for (int control = 0; control < kControls && !changed.empty(); ++control) {
      for (const auto& [key, unsteady] : changed_effects(before.effects, run_to_end({}, trial).effects))
        changed.erase(key);
    }
    return changed.empty() ? "" : "changes one GPU's results: the original " + changed.begin()->second.description;
  }

  ScriptRunner& runner_;
  const ScenarioResult& result_;
  const PatchedFiles& files_;
};

}  // namespace

std::string find_harm_to_script(ScriptRunner& runner, const ScenarioResult& result, const PatchedFiles& files,
                                const std::vector<RankJournal>& patched) {
  if (std::string harm = find_changed_dataset(runner.journals(), patched); !harm.empty()) return harm;
  const Trial& watched = runner.watched();
  Trial trial =
      with_steps({.strategy = watched.strategy, .devices = watched.devices, .feed = watched.feed}, kMostSteps);
  // A script that needs its ranks is compared on all of them, each with the same rows.
  for (const bool on_every_rank : {false, true}) {
    if (on_every_rank && !runner.has_ranks()) break;
    if (on_every_rank) std::tie(trial.feed.deal, trial.feed.reference_ranks) = std::pair(Deal::joined, watched.gpus);
    for (const std::set<Repair>& repairs : repairs_to_run_alone(result)) {
      for (const Precision precision : {Precision::float64, Precision::model}) {
        std::tie(trial.repairs, trial.precision) = std::pair(repairs, precision);
        if (const std::optional<std::string> harm = SourceComparison(runner, result, files).find_harm(trial))
          return *harm;
      }
    }
  }
  return kCannotCompareSources;
}

}  // namespace dpcheck
