#include "supervisor/watch/hangs.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <ranges>

#include "os/cpu_time.h"
#include "supervisor/diagnose/diagnoses/shared.h"

namespace dpcheck {
namespace {

constexpr double kWindow = 4;           // seconds
constexpr double kIdleShare = 0.1;      // of a core
constexpr double kIdleBytes = 200'000;  // a second
constexpr size_t kCallsShown = 4;
constexpr size_t kRanksShown = 8;

std::string own_host() {
  utsname system{};
  uname(&system);
  return static_cast<const char*>(system.nodename);
}

std::string describe_call(const CallEntry& call) {
  return fmt::format("`{}`{} at {}", call.operation, call.sizes.empty() ? "" : " of " + call.sizes,
                     describe_site(call.site));
}

std::string describe_rank(const WatchedRank& rank) {
  const auto pending = std::ranges::find(rank.calls, true, &CallEntry::is_pending);
  const std::string place = rank.outcome() != nullptr ? "has ended"
                            : pending != rank.calls.end()
                                ? fmt::format("waits in collective {}, {}", pending->number, describe_call(*pending))
                                : "is at " + describe_site(rank.pulse.site);
  return fmt::format("{} {}, after {} updates", name_of(rank), place, rank.pulse.update);
}

Finding with_ranks(Finding finding, const std::vector<const WatchedRank*>& ranks) {
  for (const WatchedRank* rank : ranks | std::views::take(kRanksShown)) {
    finding.evidence.push_back(describe_rank(*rank));
    std::vector<std::string>& calls = finding.collectives.emplace_back();
    for (const CallEntry& call :
         rank->calls | std::views::reverse | std::views::take(kCallsShown) | std::views::reverse)
      calls.push_back(describe_call(call));
  }
  return finding;
}

std::optional<std::pair<CallEntry, std::string>> parting_of(const WatchedRank& one, const WatchedRank& other) {
  for (const CallEntry& call : one.calls) {
    int64_t last = -1;
    for (const CallEntry& twin : other.calls) {
      if (twin.group != call.group || call.number < 0 || twin.number < 0) continue;
      last = std::max(last, twin.number);
      if (twin.number == call.number && (twin.operation != call.operation || twin.sizes != call.sizes))
        return std::pair(call, fmt::format("{} calls {}", name_of(other), describe_call(twin)));
    }
    if (last >= 0 && call.number > last && other.outcome() != nullptr && !other.has_raised() &&
        !other.outcome()->stopped)
      return std::pair(call, name_of(other) + " has ended without it");
  }
  return std::nullopt;
}

}  // namespace

std::optional<Finding> find_parting(const std::vector<const WatchedRank*>& ranks) {
  for (const WatchedRank* one : ranks) {
    // Ranks may rightly pass different sizes to some collectives, so those that have completed are left out.
    if (!one->waits() && !one->has_raised()) continue;
    for (const WatchedRank* other : ranks) {
      const auto parting = other != one ? parting_of(*one, *other) : std::nullopt;
      if (!parting) continue;
      return with_ranks(
          {.code = kCollectiveMismatch.name(),
           .message = fmt::format("the ranks part at collective {}: {} calls {}, and {}", parting->first.number,
                                  name_of(*one), describe_call(parting->first), parting->second),
           .where = parting->first.site,
           .fix = "make every rank call the same collectives in the same order; `dpcheck exec` finds the branch at "
                  "which they part",
           .replica = one->pulse.rank},
          ranks);
    }
  }
  return std::nullopt;
}

// NCCL keeps a core busy while it waits, and so does a wait for a kernel that never ends.
bool Standstill::works(const WatchedRank& rank, double now) {
  PulseEntry pulse = rank.pulse;
  if (pulse.host == own_host()) pulse.cpu_seconds = cpu_seconds_of_tree(pulse.process);  // compilers are children
  const auto [before, is_new] = seen_.try_emplace(pulse.rank, pulse, now);
  const double seconds = now - before->second.at;
  if (seconds < kWindow) return is_new;
  const PulseEntry old = std::exchange(before->second, {pulse, now}).pulse;
  if (rank.waits() || (pulse.is_gpu_busy && old.is_gpu_busy && pulse.stack == old.stack)) return false;
  return std::abs(pulse.cpu_seconds - old.cpu_seconds) > kIdleShare * seconds ||
         static_cast<double>(pulse.io_bytes - old.io_bytes) > kIdleBytes * seconds;
}

double Standstill::look(const std::vector<const WatchedRank*>& ranks, double now) {
  int64_t progress = 0;
  bool any_works = std::ranges::all_of(ranks, &WatchedRank::outcome);
  for (const WatchedRank* rank : ranks) {
    progress += rank->pulse.progress;
    any_works = works(*rank, now) || any_works;
  }
  if (std::exchange(progress_, progress) != progress) progressed_ = worked_ = now;
  if (any_works) worked_ = now;
  return now - worked_;
}

Finding describe_hang(const std::vector<const WatchedRank*>& ranks, double seconds) {
  const auto away =
      std::ranges::find_if(ranks, [](const WatchedRank* rank) { return !rank->waits() && rank->outcome() == nullptr; });
  const bool others_wait = std::ranges::any_of(ranks, &WatchedRank::waits);
  const WatchedRank& rank = away != ranks.end() ? **away : *ranks.front();
  const bool is_named = away != ranks.end() && (others_wait || ranks.size() == 1);
  const std::string what = is_named
                               ? fmt::format("{} stands still at {}{}", name_of(rank), describe_site(rank.pulse.site),
                                             others_wait ? ", and the others wait for it" : "")
                           : others_wait ? "every rank waits in a collective"
                                         : "no rank works";
  Finding finding =
      with_ranks({.code = kHang.name(),
                  .message = fmt::format("the job has made no progress for {:.0f} s: {}", seconds, what),
                  .where = rank.pulse.site,
                  .subject = is_named ? name_of(rank) : "",
                  .fix = is_named ? "see what that line waits for; if it is a kernel, run `dpcheck doctor` on that GPU"
                                  : "`dpcheck doctor` tests the links between the ranks",
                  .replica = is_named ? rank.pulse.rank : -1},
                 ranks);
  finding.traceback = fmt::format("{}, the innermost frame first:\n{}", name_of(rank), rank.pulse.stack);
  return finding;
}

}  // namespace dpcheck
