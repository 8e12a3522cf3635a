#include "supervisor/watch/trends.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <span>

#include "supervisor/judge/wording.h"
#include "supervisor/memory/growth.h"

namespace dpcheck {
namespace {

constexpr size_t kFewestSamples = 8;
constexpr size_t kRecentSamples = 64;
constexpr int64_t kFarAhead = 1'000'000;  // updates

using Round = std::vector<std::pair<int, const SampleEntry*>>;  // each rank's sample

// By the update.
std::map<int, Round> rounds_of(const std::vector<const WatchedRank*>& ranks) {
  std::map<int, Round> rounds;
  for (const WatchedRank* rank : ranks) {
    for (const SampleEntry& sample : rank->samples) rounds[sample.update].emplace_back(rank->pulse.rank, &sample);
  }
  std::erase_if(rounds, [&](const auto& round) { return round.second.size() < std::max<size_t>(ranks.size(), 2); });
  return rounds;
}

bool is_comparable(const Round& round) {
  return std::ranges::all_of(round, [&](const auto& one) {
    return !one.second->digest.empty() && one.second->collectives == round[0].second->collectives;
  });
}

bool is_alike(const Round& round) {
  return std::ranges::all_of(round, [&](const auto& one) { return one.second->digest == round[0].second->digest; });
}

}  // namespace

// Weights that no DDP holds may be shards. They count if they were alike after the first three samples' updates.
std::optional<Drift> find_drift(const std::vector<const WatchedRank*>& ranks) {
  int alike_at = 0;
  int alike = 0;
  for (const auto& [when, round] : rounds_of(ranks)) {
    const SampleEntry& first = *round[0].second;
    if (!is_comparable(round)) continue;
    if (is_alike(round)) {
      std::tie(alike_at, alike) = std::pair(first.update, alike + 1);
      continue;
    }
    if (!first.is_wrapped && alike < 3) return std::nullopt;
    Drift drift{alike_at, first.update, -1, first.site};
    for (const auto& [rank, sample] : round) {
      const auto same = std::ranges::count(round, sample->digest, [](const auto& one) { return one.second->digest; });
      drift.rank = same == 1 && round.size() > 2 && drift.rank < 0 ? rank : drift.rank;
    }
    return drift;
  }
  return std::nullopt;
}

int count_alike(const std::vector<const WatchedRank*>& ranks) {
  const auto rounds = rounds_of(ranks);
  return static_cast<int>(std::ranges::count_if(
      rounds | std::views::values, [](const Round& round) { return is_comparable(round) && is_alike(round); }));
}

std::string describe_drift(const Drift& drift) {
  return fmt::format("{} after update {}{}",
                     drift.rank < 0 ? "the ranks' weights differ"
                                    : fmt::format("rank {}'s weights differ from the others'", drift.rank),
                     drift.differs_at,
                     drift.alike_at > 0 ? fmt::format(", and were alike after update {}", drift.alike_at) : "");
}

std::optional<Finding> find_filling(const WatchedRank& rank, int64_t capacity, bool has_run_out) {
  const auto recent = std::span(rank.samples).last(std::min(rank.samples.size(), kRecentSamples));
  if (recent.size() < kFewestSamples) return std::nullopt;
  std::vector<int64_t> held(recent.size());
  std::ranges::transform(recent, held.begin(), &SampleEntry::allocated);
  // Batches of different sizes go up and down, and a leak only goes up.
  int64_t rises = 0;
  for (size_t i = 1; i < held.size(); ++i) rises += held[i] > held[i - 1] ? 1 : 0;
  const SampleEntry& last = recent.back();
  const SampleEntry& middle = recent[recent.size() / 2];
  const double slope =
      static_cast<double>(last.allocated - middle.allocated) / std::max(last.update - middle.update, 1);
  if (climb(held) == 0 || slope <= kFewBlocks || 4 * rises < 3 * std::ssize(held)) return std::nullopt;
  capacity = capacity > 0 ? capacity : last.capacity;
  const auto left = static_cast<int64_t>(static_cast<double>(capacity - last.peak) / slope);
  // A list may be emptied after each epoch.
  const bool may_end = middle.epochs == last.epochs && last.updates_left >= 0 && left > last.updates_left;
  if (!has_run_out && (may_end || left > kFarAhead)) return std::nullopt;
  return Finding{
      .code = kMemoryGrowth.name(),
      .message = fmt::format(
          "{} keeps {} more with each update{}", name_of(rank), format_bytes(static_cast<int64_t>(slope)),
          has_run_out
              ? ", and has run out of memory"
              : fmt::format(", so its {} will be full at about update {}", format_bytes(capacity), last.update + left)),
      .evidence = {fmt::format("it held {} at update {}, and {} at update {}", format_bytes(recent[0].allocated),
                               recent[0].update, format_bytes(last.allocated), last.update)},
      .fix = "`dpcheck memory` names the variable and the line that keep it",
      .replica = rank.pulse.rank,
      .warning = !has_run_out};
}

std::string find_straggler(const std::vector<const WatchedRank*>& ranks) {
  constexpr double kLateShare = 0.25;  // of a step
  constexpr double kLeastSeconds = 0.01;
  const auto rounds = rounds_of(ranks);
  std::map<int, std::vector<double>> delays;
  size_t looked = 0;
  for (Round round : rounds | std::views::values | std::views::reverse | std::views::take(2 * kFewestSamples)) {
    std::ranges::sort(round, {}, [](const auto& one) { return one.second->own_seconds; });
    const double delay = round.back().second->own_seconds - round[(round.size() - 1) / 2].second->own_seconds;
    if (delay > std::max(kLateShare * round.back().second->step_seconds, kLeastSeconds))
      delays[round.back().first].push_back(delay);
    ++looked;
  }
  for (auto& [rank, seconds] : delays) {
    if (seconds.size() < kFewestSamples || 5 * seconds.size() < 4 * looked) continue;
    std::ranges::sort(seconds);
    return fmt::format(
        "rank {} is the slow one in {} of {} samples: its data and forward pass take about {:.0f} ms longer", rank,
        seconds.size(), looked, 1000 * seconds[seconds.size() / 2]);
  }
  return "";
}

}  // namespace dpcheck
