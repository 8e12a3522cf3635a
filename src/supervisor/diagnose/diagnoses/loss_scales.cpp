// What a script multiplies and divides its loss by.
#include <algorithm>
#include <cmath>
#include <map>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/diagnose/sharded/forward_trace.h"

namespace dpcheck {
namespace {

using Scales = std::vector<std::pair<Location, double>>;

// Each multiplication or division of a scalar that has a gradient. Nothing if they are not all known.
std::optional<Scales> scales_in(const FailedTrial& given, Trial trial) {
  trial.batches.resize(given.step() + 1);
  trial.probes = {Probe::taps};
  const TrialRun run = given.runner().run(trial);
  Scales scales;
  for (const Observation& rank : run.ranks) {
    if (rank.taps.size() >= kMostTaps) return std::nullopt;
    for (const Tap& tap : rank.taps) {
      const auto loss = std::ranges::find_if(tap.arguments, &Moments::is_activation);
      if ((tap.signature.starts_with("mul") || tap.signature.starts_with("div")) && loss != tap.arguments.end() &&
          loss->squares > 0 && tap.results[0].shape.empty())
        scales.emplace_back(tap.where, std::sqrt(tap.results[0].squares / loss->squares));
    }
  }
  return run.failure || run.ranks.empty() ? std::nullopt : std::optional(scales);
}

// Ranks and micro-batches run a line different numbers of times, so each of its factors counts once.
std::map<Location, double> factors_of_lines(const std::optional<Scales>& scales) {
  std::map<Location, double> factors;
  std::set<std::pair<Location, float>> seen;
  for (const auto& [line, scale] : scales.value_or(Scales())) {
    if (seen.emplace(line, static_cast<float>(scale)).second) factors.try_emplace(line, 1).first->second *= scale;
  }
  return factors;
}

}  // namespace

std::optional<Location> line_that_scales(const FailedTrial& given, double factor) {
  std::map<Location, double> ratios = factors_of_lines(scales_in(given, given.trial));
  for (const auto& [line, alone] :
       factors_of_lines(scales_in(given, given.judge.reference_for(given.trial, Against::whole)))) {
    if (ratios.contains(line)) ratios[line] /= alone;
  }
  const auto found = std::ranges::find_if(
      ratios, [&](const auto& line) { return line.first.known() && std::abs(line.second / factor - 1) < 1e-4; });
  return found == ratios.end() ? std::nullopt : std::optional(found->first);
}

std::optional<Diagnosis> blame_trainer(const FailedTrial& given, Finding finding) {
  const Trial trial = given.trial.with(repair::kNoLossKwargs);
  const std::vector<JournalEntry>& trainers = first_run_of(given).front().trainers;
  if (trainers.empty() || trial == given.trial) return std::nullopt;
  const TrialRun watched = given.watch(given.trial);
  if (watched.journals->empty() || watched.journals->front().factors.empty() || !given.helps(trial))
    return std::nullopt;
  finding.related.push_back({watched.journals->front().factors.front().site,
                             "Trainer multiplies the loss here, as if the model had divided by `num_items_in_batch`"});
  finding.related.push_back({trainers.front().site, "the Trainer is made here"});
  finding.fix = "set `model.accepts_loss_kwargs = False` before the Trainer is made";
  finding.repair = "`accepts_loss_kwargs` switched off";
  return Diagnosis{{finding}, trial};
}

bool divides_by_batch_size(const FailedTrial& given) {
  const RankJournal& seen = first_run_of(given).front();
  const std::vector<EpochEntry> epochs = training_epochs(seen);
  const auto batch = std::ranges::find(seen.batches, epochs.empty() ? -1 : epochs[0].dataset, &BatchEntry::dataset);
  const auto rows = static_cast<double>(batch != seen.batches.end() ? std::ssize(batch->digests)
                                        : seen.rows.empty()         ? 0
                                                                    : seen.rows[0].shape.at(0));
  const std::optional<Scales> scales = rows == 0 ? std::nullopt : scales_in(given, given.trial);
  return !scales || std::ranges::any_of(*scales, [&](const auto& scale) { return scale.second * rows < 1.01; });
}

}  // namespace dpcheck
