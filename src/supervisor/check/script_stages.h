// The stages of a script's check in their order, for the progress line.
#pragma once

#include <fmt/format.h>

#include <array>
#include <string>

namespace dpcheck {

enum class ScriptStage { loop, updates, late_updates, evaluation, restart, rows, branches };

inline std::string describe_stage(ScriptStage stage) {
  constexpr std::array kNames{"the loop",
                              "the updates",
                              "later updates",
                              "the evaluation",
                              "a restart",
                              "the rows by their content",
                              "branches of one rank alone"};
  const auto place = static_cast<size_t>(stage);
  return fmt::format("stage {} of {}, {}", place + 1, kNames.size(), kNames.at(place));
}

}  // namespace dpcheck
