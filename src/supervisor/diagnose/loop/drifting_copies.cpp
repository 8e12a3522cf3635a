// Weights of a sharded model that several ranks hold, and that differ between them.
#include <fmt/format.h>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {
namespace {

struct Drift {
  int step = 0;
  int first_rank = 0;
  int rank = 0;
  std::string name;
};

std::optional<Drift> find_drift(const Loop& loop) {
  for (int step = 0; loop.sharding && step < common_updates(loop.ranks()); ++step) {
    std::map<uint64_t, std::pair<int, uint64_t>> first_copies;
    for (int rank = 0; rank < loop.world(); ++rank) {
      const std::vector<uint64_t>& places = loop.sharding->places[rank];
      const std::vector<uint64_t>& digests = loop.ranks()[rank].updates[step].pieces;
      for (size_t piece = 0; piece < std::min(places.size(), digests.size()); ++piece) {
        const auto [holder, digest] = first_copies.try_emplace(places[piece], rank, digests[piece]).first->second;
        if (places[piece] != 0 && digest != digests[piece])
          return Drift{step, holder, rank, loop.ranks()[rank].pieces.front().names[piece]};
      }
    }
  }
  return std::nullopt;
}

void check_first_copies(Loop& loop) {
  const std::optional<Drift> drift = find_drift(loop);
  if (!drift || drift->step > 0) return;
  loop.report(
      CheckId::equal_weights,
      {.code = kRanksOutOfSync.name(),
       .message = fmt::format("ranks {} and {} start with different copies of `{}`", drift->first_rank, drift->rank,
                              drift->name),
       .where = loop.ranks()[drift->rank].pieces.front().site,
       .subject = drift->name,
       .evidence = {"nothing but DDP copies rank 0's weights to the others"},
       .fix = "build the model from the same seed on every rank, or broadcast the weights that are not sharded"});
}

const LoopCheck kFirstCopiesCheck(51, check_first_copies);

}  // namespace

std::optional<int> first_drift(const Loop& loop) {
  const std::optional<Drift> drift = find_drift(loop);
  return drift && !is_real(loop.runner.watched().devices) ? std::optional(drift->step) : std::nullopt;
}

void report_drift(Loop& loop) {
  const std::optional<Drift> drift = find_drift(loop);
  if (!drift && common_updates(loop.ranks()) > 0)
    loop.held(CheckId::equal_weights,
              fmt::format("that copies of a weight stay equal over {} updates", common_updates(loop.ranks())));
  if (!drift || drift->step == 0) return;
  if (is_real(loop.runner.watched().devices))
    return loop.skipped(
        CheckId::equal_weights,
        fmt::format(
            "why the copies of `{}` come to differ, since real GPUs may round differently; --devices virtual tells",
            drift->name));
  loop.report(CheckId::equal_weights,
              {.code = kRanksOutOfSync.name(),
               .message = fmt::format("the copies of `{}` on ranks {} and {} differ after update {}", drift->name,
                                      drift->first_rank, drift->rank, loop.ranks()[0].updates[drift->step].update),
               .where = loop.ranks()[drift->rank].updates[drift->step - 1].site,
               .subject = drift->name,
               .fix = "ranks that hold copies must sum their gradients, or else compute them from the same rows and "
                      "the same random draws",
               .batch = loop.ranks()[0].updates[drift->step - 1].update});
}

}  // namespace dpcheck
