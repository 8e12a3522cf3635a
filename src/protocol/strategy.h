// What the supervisor must know of each strategy. Its class in engine/strategies/ does the work.
#pragma once

#include <array>
#include <string>

namespace dpcheck {

enum class StrategyKind { dp, ddp, fsdp, tp, pp };

struct StrategyTraits {
  StrategyKind kind;
  const char* name;             // as in --strategy
  bool process_per_gpu;         // ranks that may lie on several hosts; otherwise replicas in the threads of one process
  bool deals_rows;              // each GPU gets an equal share before the step; otherwise the wrapper cuts each call
  int gradient_copies;          // on each GPU
  bool shards_weights = false;  // such a strategy is checked only if it is asked for, or a script uses it
  bool only_in_scripts = false;
};

// In the order of StrategyKind, which is also the order of checking.
inline constexpr auto kStrategies = std::to_array<StrategyTraits>({
    {StrategyKind::dp, "dp", false, false, 1},
    {StrategyKind::ddp, "ddp", true, true, 2},  // its buckets are the second copy
    {StrategyKind::fsdp, "fsdp", true, true, 1, true},
    {StrategyKind::tp, "tp", true, true, 1, true, true},
    {StrategyKind::pp, "pp", true, true, 1, true, true},
});

inline const StrategyTraits& traits_of(StrategyKind kind) { return kStrategies.at(static_cast<size_t>(kind)); }
inline std::string to_string(StrategyKind kind) { return traits_of(kind).name; }

}  // namespace dpcheck
