// Each rank numbers its rows or positions from zero, where the gathered ones are meant: give it its offset.
#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/sharded/forward_trace.h"

namespace dpcheck {
namespace {

constexpr size_t kMostRanges = 4;

// The ranks' ranges that number their rows or positions: in the reference, each is as long as the rows that it gets.
std::vector<Event> shared_ranges(const FailedTrial& given) {
  const std::vector<Event> own = given.watch(given.trial).events(Event::Kind::range);
  if (own.empty()) return {};
  const std::vector<Event> wanted = given.watch(given.on_one_gpu()).events(Event::Kind::range);
  const int sharers = given.trial.feed.deal == Deal::interleaved ? given.trial.feed.reference_ranks : 1;
  std::vector<Event> shared;
  for (const Event& range : own) {
    const auto is_as_long = [&](const Event& one) {
      return one.where == range.where &&
             std::stoll(one.detail) * sharers == std::stoll(range.detail) * given.trial.gpus;
    };
    if (std::ranges::any_of(wanted, is_as_long) && std::ranges::count(shared, range.where, &Event::where) == 0)
      shared.push_back(range);
  }
  if (shared.size() > kMostRanges) shared.resize(kMostRanges);
  return shared;
}

std::optional<Diagnosis> add_rank_offset(const FailedTrial& given) {
  if (!given.is_script() || !given.on_ranks() || given.against != Against::whole || given.outcome.differences.empty() ||
      given.has_right_forward())
    return std::nullopt;
  const auto exchanges_parts = [&](const CollectiveEntry& call) {
    return call.step == given.step() && !call.in_backward && !call.in_step && call.operation != "all_reduce" &&
           call.operation != "broadcast" && call.operation != "barrier";
  };
  if (std::ranges::none_of(first_run_of(given).front().collectives, exchanges_parts)) return std::nullopt;
  for (const Event& range : shared_ranges(given)) {
    const Trial trial = given.trial.with(Repair(repair::kOffsetRange, "", {range.where.file, range.where.line}));
    // The same gather often passes no gradient back, which is then the next finding.
    if (trial == given.trial || (!given.helps(trial) && !given.helps(trial.with(repair::kDifferentiableCollectives))))
      continue;
    return Diagnosis{
        {{.code = kIndexOutOfShard.name(),
          .message = "every rank counts from zero here, but the numbers stand for places among the rows or "
                     "positions of all ranks",
          .where = range.where,
          .evidence = {fmt::format("each rank has {} of the {} entries of this `arange`", range.detail,
                                   std::stoll(range.detail) * given.trial.gpus)},
          .fix = "add the rank times its length: `torch.arange(n) + dist.get_rank() * n`",
          .repair = "that offset added"}},
        trial};
  }
  return std::nullopt;
}

const Experiment kAddRankOffsetExperiment(Stage::split, 15, add_rank_offset);

}  // namespace
}  // namespace dpcheck
