// Ranks that were given the same rows.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> duplicate_data(const FailedTrial& given) {
  if (!given.outcome.duplicate_rows) return std::nullopt;
  Diagnosis diagnosis{{{.code = "duplicate-data",
                        .message = "ranks 0 and 1 are given the same rows, so the second GPU adds nothing",
                        .where = given.runner().description().shard_place,
                        .subject = "shard",
                        .fix = "give each rank rows of its own, as DistributedSampler does",
                        .repair = "equal runs of rows for each rank"}}};
  if (given.trial.recorded) {
    // A script's data cannot be dealt anew, so the search goes on with the rows as they are.
    diagnosis.findings[0].subject.clear();
    diagnosis.tentative = true;
    diagnosis.repaired.emplace(given.trial).spread.default_shard = true;
    return diagnosis;
  }
  const std::vector<BatchSummary>& batches = given.runner().description().batches;
  const bool divides = std::ranges::all_of(
      batches, [&](const BatchSummary& one) { return one.rows > 0 && one.rows % given.trial.gpus == 0; });
  if (divides && !given.trial.spread.default_shard) diagnosis.repaired.emplace(given.trial).spread.default_shard = true;
  return diagnosis;
}

}  // namespace dpcheck::experiments
