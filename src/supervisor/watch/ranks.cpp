#include "supervisor/watch/ranks.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/input/journal.h"

namespace dpcheck {
namespace journal {
namespace {

#include "watch_conversions.inc"

}  // namespace
}  // namespace journal

namespace fs = std::filesystem;

bool WatchedRank::waits() const { return std::ranges::any_of(calls, &CallEntry::is_pending); }

void WatchedRanks::read() {
  constexpr ptrdiff_t kMostSamples = 4096;
  for (fs::path file : fs::recursive_directory_iterator(folder_)) {
    if (file.extension() != ".pulse" && file.extension() != ".jsonl") continue;
    const bool is_pulse = file.extension() == ".pulse";
    WatchedRank& rank = processes_[fs::path(file).replace_extension()];
    const auto add = [&](const nlohmann::json& line) { journal::add_entry(line, rank); };
    if (is_pulse) {
      rank.calls.clear();
      journal::read_lines(file, add);
      if (!rank.pulses.empty()) rank.pulse = std::exchange(rank.pulses, {}).back();
      continue;
    }
    rank.read_until = journal::read_lines(file, add, rank.read_until);
    for (const RepeatEntry& repeat : std::exchange(rank.repeats, {})) {
      rank.layers_repeated += repeat.layers;
      if (repeat.differing > 0) rank.differing_layers[repeat.device] += repeat.differing;
    }
    // The first few say which weights began alike.
    if (const ptrdiff_t extra = std::ssize(rank.samples) - kMostSamples; extra > 0)
      rank.samples.erase(rank.samples.begin() + 4, rank.samples.begin() + 4 + extra);
  }
}

std::vector<const WatchedRank*> WatchedRanks::all() const {
  std::map<int, const WatchedRank*> by_rank;
  const auto weight = [](const WatchedRank& one) { return std::pair(one.pulse.world, one.pulse.time); };
  for (const auto& [file, process] : processes_) {
    if (process.pulse.process == 0) continue;
    const WatchedRank*& kept = by_rank[process.pulse.rank];
    if (kept == nullptr || weight(process) > weight(*kept)) kept = &process;
  }
  std::vector<const WatchedRank*> ranks;
  ranks.reserve(by_rank.size());
  for (const auto& [number, rank] : by_rank) ranks.push_back(rank);
  return ranks;
}

const WatchedRank* WatchedRanks::first_to_raise() const {
  const WatchedRank* first = nullptr;
  const std::vector<const WatchedRank*> ranks = all();
  for (const WatchedRank* rank : ranks) {
    if (rank->has_raised() && (first == nullptr || rank->raised_at() < first->raised_at())) first = rank;
  }
  return first;
}

void prepare_watch(const fs::path& folder, const WatchSettings& settings) {
  journal::write_settings(folder, journal::json_of(settings));
}

std::string name_of(const WatchedRank& rank) {
  return fmt::format("rank {}{}", rank.pulse.rank,
                     rank.pulse.device < 0 ? "" : fmt::format(" (GPU {})", rank.pulse.device));
}

const WatchedRank* find_lost(const JobRanks& ranks) {
  const WatchedRank* lost = nullptr;
  for (const WatchedRank* rank : ranks) {
    if (rank->outcome() == nullptr && (lost == nullptr || rank->pulse.time < lost->pulse.time)) lost = rank;
  }
  // A launcher ends the others once one has exited. A pulse may be a second old.
  const auto left_first = [&](const WatchedRank* rank) {
    return rank->outcome() != nullptr && !rank->has_raised() && rank->pulse.time < lost->pulse.time + 1.5;
  };
  return lost != nullptr && std::ranges::any_of(ranks, left_first) ? nullptr : lost;
}

int64_t count_repeated_layers(const JobRanks& ranks) {
  int64_t layers = 0;
  for (const WatchedRank* rank : ranks) layers += rank->layers_repeated;
  return layers;
}

std::string describe_site(const Location& where) {
  return where.known() ? fmt::format("{}:{}", fs::path(where.file).filename().string(), where.line)
                       : "a line of torch's";
}

}  // namespace dpcheck
