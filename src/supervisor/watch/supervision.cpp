#include "supervisor/watch/supervision.h"

#include <fmt/format.h>

#include <algorithm>

#include "os/fence/refusal.h"

namespace dpcheck {
namespace {

constexpr double kSecondsOfHang = 40;
constexpr double kSecondsOfParting = 6;  // by then every rank has told its last collectives

}  // namespace

bool Supervision::look() {
  ranks.read();
  const JobRanks all = ranks.all();
  if (all.empty()) return false;
  if (!corruption) {
    corruption = describe_corruption(all);
    if (corruption) announcer_.say(corruption->finding.message);
  }
  for (const WatchedRank* rank : all) {
    if (!filling) {
      filling = find_filling(*rank, capacity_);
      if (filling) announcer_.say(filling->message);
    }
    if (!rank->losses.empty() && !std::exchange(has_bad_loss_, true))
      announcer_.say(describe_loss(*rank).finding.message);
  }
  if (const std::string slow = has_straggler_ ? "" : find_straggler(all); !slow.empty()) {
    has_straggler_ = true;
    announcer_.say(notes.emplace_back(slow));
  }
  return look_for_hang(all);
}

bool Supervision::has_one_group() const {
  return std::ranges::any_of(ranks.all(), [](const WatchedRank* rank) { return rank->pulse.world > 1; });
}

bool Supervision::look_for_hang(const JobRanks& all) {
  const double now = monotonic_seconds();
  const double seconds = standstill_.look(all, now);
  if (std::ranges::any_of(all, &WatchedRank::has_raised)) return false;
  if (standstill_.without_progress(now) > kSecondsOfParting) {
    if (std::optional<Finding> parting = find_parting(all)) {
      hang = std::move(parting);
      announcer_.say("the ranks' collectives can never pair, so the job is ended");
      return true;
    }
  }
  // They may wait for a rank on another host that is at work.
  if (all[0]->pulse.world > std::ssize(all) && std::ranges::all_of(all, &WatchedRank::waits)) return false;
  // The ranks' work is sampled a few seconds apart.
  const double limit = std::max(timeout_.value_or(kSecondsOfHang), kSecondsOfParting);
  if (hang && seconds < 1) {
    announcer_.say(
        notes.emplace_back(fmt::format("the job went on after it had stood still at {}", describe_site(hang->where))));
    hang.reset();
  }
  const bool ends = timeout_ && seconds > limit;
  if (!hang && seconds > std::min(limit, kSecondsOfHang)) {
    hang = describe_hang(all, seconds);
    if (!ends) announcer_.show(*hang);
  }
  if (ends) announcer_.say("the job has hung for longer than --timeout, so it is ended");
  return ends;
}

}  // namespace dpcheck
