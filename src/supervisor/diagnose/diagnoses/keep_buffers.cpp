// Turn off the broadcast of buffers with which DDP begins each forward.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> keep_buffers(const FailedTrial& given) {
  if (!given.on_ranks() || !given.outcome.raises() || given.trial.spread.keep_buffers) return std::nullopt;
  // A forward that only some ranks make also stops broadcasting, and is no fault of the buffers.
  std::set<std::string> operations;
  for (const Observation& rank : given.outcome.run.ranks)
    operations.insert(rank.unmet.value_or(CollectiveCall()).operation);
  const bool sizes_differ = given.raised(Failure::Kind::collective);
  if (sizes_differ && operations != std::set<std::string>{"broadcast"}) return std::nullopt;

  Trial trial = given.trial;
  trial.spread.keep_buffers = true;
  const Outcome kept{given.watch(trial)};
  if (kept.run.failure && kept.run.failure->step <= given.failure().step) return std::nullopt;
  Finding finding{
      .code = "buffer-broadcast",
      .message = sizes_differ
                     ? "the ranks' buffers have grown to different sizes, and DDP broadcasts them before each forward"
                     : "DDP's broadcast before each forward writes to a buffer that cannot take it, or that backward "
                       "still needs",
      .where = given.place(),
      .fix =
          "pass `broadcast_buffers=False`; or keep buffers the same size and dense, and make one forward for each "
          "backward",
      .repair = "`broadcast_buffers=False`"};
  for (size_t rank = 0; sizes_differ && rank < given.outcome.run.ranks.size(); ++rank) {
    finding.evidence.push_back(fmt::format("rank {} broadcasts {}", rank,
                                           given.outcome.run.ranks[rank].unmet.value_or(CollectiveCall()).arguments));
  }
  if (const auto writes = kept.run.events(Event::Kind::state_written); sizes_differ && !writes.empty()) {
    finding.subject = writes.front().subject;
    finding.related.push_back({writes.front().where, fmt::format("`{}` is replaced here", finding.subject)});
  }
  // Buffers that each rank grows for itself are not meant to equal the reference's.
  trial.model.hold_state = trial.model.hold_state || sizes_differ;
  return Diagnosis{{finding}, trial};
}

}  // namespace dpcheck::experiments
