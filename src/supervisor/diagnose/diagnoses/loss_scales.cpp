// What a script multiplies and divides its loss by.
#include <algorithm>
#include <cmath>
#include <map>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/diagnose/sharded/forward_pass.h"

namespace dpcheck {
namespace {

using Scales = std::map<std::pair<Location, std::string>, double>;  // by line and operator, when it first runs

Scales scales_in(const FailedTrial& given, Trial trial) {
  trial.batches.resize(given.step() + 1);
  trial.probes = {Probe::taps};
  Scales scales;
  for (const Observation& rank : given.runner().run(trial).ranks) {
    for (const Tap& tap : rank.taps) {
      if ((tap.signature.starts_with("mul") || tap.signature.starts_with("div")) && !tap.arguments.empty() &&
          tap.arguments[0].is_activation && tap.arguments[0].squares > 0 && tap.results[0].shape.empty())
        scales.try_emplace({tap.where, tap.signature}, std::sqrt(tap.results[0].squares / tap.arguments[0].squares));
    }
  }
  return scales;
}

}  // namespace

std::optional<Location> line_that_scales(const FailedTrial& given, double factor) {
  std::map<Location, double> ratios;
  for (const auto& [place, scale] : scales_in(given, given.trial))
    ratios.try_emplace(place.first, 1).first->second *= scale;
  for (const auto& [place, scale] : scales_in(given, given.judge.reference_for(given.trial, Against::whole))) {
    if (ratios.contains(place.first)) ratios[place.first] /= scale;
  }
  const auto found = std::ranges::find_if(
      ratios, [&](const auto& line) { return line.first.known() && std::abs(line.second / factor - 1) < 1e-4; });
  return found == ratios.end() ? std::nullopt : std::optional(found->first);
}

bool divides_by_batch_size(const FailedTrial& given) {
  const RankNotes& seen = first_run_of(given).front();
  const std::vector<PassNote> passes = training_passes(seen);
  const auto batch = std::ranges::find(seen.batches, passes.empty() ? -1 : passes[0].dataset, &BatchNote::dataset);
  const auto rows = static_cast<double>(batch != seen.batches.end() ? std::ssize(batch->digests)
                                        : seen.rows.empty()         ? 0
                                                                    : seen.rows[0].shape.at(0));
  if (rows == 0) return true;
  return std::ranges::any_of(scales_in(given, given.trial), [&](const auto& scale) {
    const double times = 1 / scale.second / rows;
    return times > 0.99 && (!seen.cuts.empty() || std::abs(times / std::round(times) - 1) < 0.01);
  });
}

}  // namespace dpcheck
