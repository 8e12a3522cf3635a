// Ranks that did not meet: say where each was, and leave out the collective that only some of them call.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> unmet_collective(const FailedTrial& given) {
  if (!given.raised(Failure::Kind::collective)) return std::nullopt;
  Finding finding{
      .code = "collective-mismatch",
      .message = "the ranks do not call the same collective, which NCCL answers with a hang or with wrong numbers",
      .where = given.failure().where,
      .fix =
          "every rank must make the same collectives, in the same order and of the same size; under `if rank == 0`, "
          "only print or save, and evaluate through `model.module`"};
  std::vector<std::pair<int, CollectiveCall>> suspects;
  for (int rank = 0; rank < std::ssize(given.outcome.run.ranks); ++rank) {
    const CollectiveCall call = given.outcome.run.ranks[rank].unmet.value_or(CollectiveCall());
    const std::string place = call.where.known() ? fmt::format(" at line {}", call.where.line) : "";
    finding.evidence.push_back(call.operation.empty()
                                   ? fmt::format("rank {} has finished its step", rank)
                                   : fmt::format("rank {} calls {}({}){}{}", rank, call.operation, call.arguments,
                                                 call.in_backward ? " in backward" : "", place));
    if (call.where.known() && !call.in_backward) suspects.emplace_back(rank, call);
  }
  for (const auto& [rank, call] : suspects | std::views::reverse) {
    Trial trial = given.trial;
    if (std::ranges::count(trial.spread.skipped_collectives, call.where) > 0) continue;
    trial.spread.skipped_collectives.push_back(call.where);
    finding.where = call.where;
    finding.subject = call.operation;
    finding.replica = rank;
    const Outcome after = given.assess(trial);
    if (after.run.failure && after.run.failure->step <= given.failure().step) continue;
    // Without the collective, the step's result may well be another.
    if (!after.agrees()) return Diagnosis{{finding}};
    finding.repair = fmt::format("this {} left out", call.operation);
    return Diagnosis{{finding}, trial};
  }
  return Diagnosis{{finding}};
}

}  // namespace dpcheck::experiments
