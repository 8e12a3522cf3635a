#include "supervisor/memory/cards.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {
namespace {

// In MiB, as nvidia-smi gives them.
constexpr auto kCards = std::to_array<std::pair<const char*, int64_t>>(
    {{"T4", 15360},      {"V100-16GB", 16384}, {"V100-32GB", 32768}, {"A10", 23028},       {"L4", 23034},
     {"A40", 46068},     {"L40S", 46068},      {"A6000", 49140},     {"A100-40GB", 40960}, {"A100-80GB", 81920},
     {"H100", 81559},    {"H200", 143771},     {"B200", 183359},     {"GTX1080Ti", 11264}, {"RTX2080Ti", 11264},
     {"RTX3060", 12288}, {"RTX3080", 10240},   {"RTX3090", 24576},   {"RTX4080", 16376},   {"RTX4090", 24564},
     {"RTX5090", 32607}});

std::string plain_name(std::string name) {
  std::erase_if(name, [](char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
  return lower_case(name);
}

}  // namespace

int64_t capacity_of_card(const std::string& name) {
  std::vector<std::string> known;
  for (const auto& [card, mebibytes] : kCards) {
    if (plain_name(card) == plain_name(name)) return (mebibytes << 20U) - kContextBytes;
    known.emplace_back(card);
  }
  // `A100` is nearer to `A10` by its letters, and means a longer name.
  std::vector<std::string> longer = known;
  std::erase_if(longer, [&](const std::string& card) { return !plain_name(card).starts_with(plain_name(name)); });
  throw BadScenario(fmt::format("unknown card `{}`{} The cards are {}; --gpu-memory takes any size", name,
                                suggest(name, longer.empty() ? known : longer), fmt::join(known, ", ")));
}

}  // namespace dpcheck
