#include "supervisor/hardware/tally.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "supervisor/hardware/machine.h"

namespace dpcheck {
namespace {

using Site = Tally::Site;

constexpr double kChanceAllowed = 0.004;
constexpr int kErrorsForLink = 6;  // a faulty GPU would put over half of its errors outside the pair

std::string name_of(const Tally& tally) {
  if (tally.site == Site::cpu) return "cpu";
  const std::string first = fmt::format("cuda:{}", tally.cards.front());
  return tally.site == Site::pair ? fmt::format("{} - cuda:{}", first, tally.cards.back()) : first;
}

std::optional<Finding> convict_device_or_host(const std::vector<Tally>& tallies) {
  std::vector<Tally> alone;
  std::ranges::copy_if(tallies, std::back_inserter(alone), [](const Tally& one) { return one.site == Site::alone; });
  if (alone.size() < 2) return std::nullopt;
  const int wrong = wrong_at(alone, Site::alone);
  const Tally& worst = *std::ranges::max_element(alone, {}, &Tally::wrong);
  double runs = 0;
  for (const Tally& one : alone) runs += one.runs;
  // The chance that errors which favour no GPU all meet the same one.
  if (worst.wrong == wrong && std::pow(worst.runs / runs, wrong - 1) <= kChanceAllowed)
    return faulty_device(worst.cards.front(), "now and then gives another result for the same work");
  const auto cpu = std::ranges::find(tallies, Site::cpu, &Tally::site);
  if (cpu == tallies.end() || std::ranges::count(alone, 0, &Tally::wrong) > 0) return std::nullopt;
  // The chance that a model which varies by itself has never done so on the CPU.
  if (std::pow(runs / (runs + cpu->runs), wrong) > kChanceAllowed) return std::nullopt;
  return Finding{.code = kFaultyHostMemory.name(),
                 .message = "data is now and then damaged on its way through the host, whichever GPU it is for",
                 .subject = "host",
                 .fix =
                     "run `dpcheck doctor` and a memory test on this host; if both are clean, look for a race in a "
                     "kernel of the model's own"};
}

}  // namespace

int wrong_at(const std::vector<Tally>& tallies, Site site) {
  int wrong = 0;
  for (const Tally& one : tallies) wrong += one.site == site ? one.wrong : 0;
  return wrong;
}

Finding faulty_device(int card, const std::string& how) {
  return {.code = kFaultyDevice.name(),
          .message = fmt::format("cuda:{} {}", card, how),
          .subject = fmt::format("cuda:{}", card),
          .fix = "leave this GPU out with CUDA_VISIBLE_DEVICES, and run `dpcheck doctor` on it",
          .replica = card};
}

std::optional<Finding> convict(const std::vector<Tally>& tallies) {
  if (wrong_at(tallies, Site::cpu) > 0) return std::nullopt;
  if (wrong_at(tallies, Site::alone) > 0) return convict_device_or_host(tallies);
  if (wrong_at(tallies, Site::twins) > 0) return std::nullopt;
  for (const Tally& pair : tallies) {
    if (pair.site != Site::pair || pair.wrong < kErrorsForLink) continue;
    const bool controlled = std::ranges::any_of(tallies, [&](const Tally& one) {
      return one.site == Site::twins && 2 * one.runs >= pair.runs && std::ranges::count(pair.cards, one.cards[0]) > 0;
    });
    if (!controlled) continue;
    return Finding{.code = kFaultyLink.name(),
                   .message = fmt::format("data is now and then damaged between cuda:{} and cuda:{}",
                                          pair.cards.front(), pair.cards.back()),
                   .subject = name_of(pair),
                   .fix = "run `dpcheck doctor`; reseat the cards or their bridge, or try NCCL_P2P_DISABLE=1",
                   .replica = pair.cards.front()};
  }
  return std::nullopt;
}

std::vector<std::string> describe_tallies(const std::vector<Tally>& tallies) {
  std::vector<std::string> lines;
  for (const auto& [site, where] :
       {std::pair(Site::alone, "on each GPU alone"), std::pair(Site::pair, "on pairs"),
        std::pair(Site::twins, "with both shards on one GPU"), std::pair(Site::cpu, "without a GPU")}) {
    std::map<std::string, std::pair<int, int>> sums;  // over the strategies
    for (const Tally& one : tallies) {
      if (one.site != site || one.runs == 0) continue;
      sums[name_of(one)].first += one.wrong;
      sums[name_of(one)].second += one.runs;
    }
    std::vector<std::string> counts;
    counts.reserve(sums.size());
    for (const auto& [name, sum] : sums) counts.push_back(fmt::format("{} of {} on {}", sum.first, sum.second, name));
    if (!counts.empty()) lines.push_back(fmt::format("wrong runs {}: {}", where, fmt::join(counts, ", ")));
  }
  return lines;
}

}  // namespace dpcheck
