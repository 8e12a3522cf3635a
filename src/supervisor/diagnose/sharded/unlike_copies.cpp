// Copies of a sharded model's weight that get different gradients: join those, or give the ranks the same rows.
#include <fmt/format.h>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/rows.h"

namespace dpcheck {
namespace {

Finding unlike_copies(const FailedTrial& given, const Desync& desync) {
  const RankJournal& journal = given.outcome.run.journals->at(desync.rank);
  return {.code = kRanksOutOfSync.name(),
          .message =
              fmt::format("{} differs between ranks that hold copies of it, so those drift apart", desync.what.front()),
          .where = desync.step < std::ssize(journal.updates) ? journal.updates[desync.step].site : given.place(),
          .replica = desync.rank};
}

std::optional<Diagnosis> join_copies(const FailedTrial& given, int terms) {
  const std::optional<Desync>& desync = given.outcome.desync;
  const Trial trial = given.trial.with(Repair(repair::kJoinCopies).by(terms));
  if (!desync || given.trial.has(repair::kJoinCopies) || given.assess(trial).step() <= given.step())
    return std::nullopt;
  Finding finding = unlike_copies(given, *desync);
  finding.evidence = {fmt::format("the {} of the copies' gradients is one GPU's", terms > 1 ? "sum" : "mean")};
  finding.fix = terms > 1 ? "all_reduce that gradient over the ranks that hold the copies, before the optimiser's step"
                          : "average that gradient over the ranks that train on different rows; with FSDP, shard the "
                            "root module too, and leave synchronisation on for the last backward";
  finding.repair = terms > 1 ? "those gradients summed" : "those gradients averaged";
  return Diagnosis{{finding}, trial};
}

std::optional<Diagnosis> average_copies(const FailedTrial& given) { return join_copies(given, 1); }

std::optional<Diagnosis> sum_copies(const FailedTrial& given) {
  for (int terms = 2; terms <= given.trial.gpus; ++terms) {
    if (auto diagnosis = given.trial.gpus % terms == 0 ? join_copies(given, terms) : std::nullopt) return diagnosis;
  }
  return std::nullopt;
}

std::optional<Diagnosis> share_rows(const FailedTrial& given) {
  const std::vector<EpochEntry>& epochs = given.outcome.run.journals->front().epochs;
  const Trial trial = given.trial.with(repair::kWholeBatches);
  if (!given.outcome.desync || epochs.empty() || trial == given.trial || given.assess(trial).step() <= given.step())
    return std::nullopt;
  Finding finding = unlike_copies(given, *given.outcome.desync);
  finding.evidence = {finding.message};
  finding.message = "ranks that share a layer between them get different rows, and take them for the same";
  finding.where = loader_line(epochs.front());
  finding.fix =
      "give the sampler the size of the data-parallel group and the rank within it: `num_replicas=` and `rank=`";
  finding.repair = "the same rows on every rank";
  return Diagnosis{{finding}, trial};
}

const Experiment kAverageCopiesExperiment(Stage::sharded, 20, average_copies);
const Experiment kShareRowsExperiment(Stage::sharded, 30, share_rows);
const Experiment kSumCopiesExperiment(Stage::sharded, 60, sum_copies);

}  // namespace
}  // namespace dpcheck
