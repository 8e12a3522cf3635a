#include "supervisor/workers/trace.h"

#include <fmt/format.h>

#include <array>
#include <cstdio>

namespace dpcheck {
namespace {

const auto kProcessBegan = std::chrono::steady_clock::now();

std::string outline(const Trial& trial) {
  const char* wrapping = trial.wrapping == Wrapping::whole    ? "whole"
                         : trial.wrapping == Wrapping::series ? "series"
                                                              : "wrapper";
  std::string repairs;
  for (const Repair& repair : trial.repairs) repairs += fmt::format(", {} {:.20}", repair.name, repair.subject);
  if (trial.feed.deal != Deal::none) repairs += fmt::format(", deal {}", static_cast<int>(trial.feed.deal));
  return fmt::format("{} {} {} x{} {}, {} steps{}{}{}{}", to_string(trial.strategy), wrapping, to_string(trial.devices),
                     trial.gpus, trial.precision == Precision::float64 ? "float64" : "own precision",
                     trial.batches.size(), trial.nudge != 0 ? ", nudged" : "",
                     trial.has(Probe::provenance) ? ", provenance" : "",
                     trial.has(Probe::memory_only) ? ", memory" : "", repairs);
}

std::string outline(const Request& request) {
  constexpr std::array<const char*, std::variant_size_v<Request>> kNames{
      "load",     "list GPUs",       "open store", "run",    "compare", "search",
      "validate", "find divergence", "fit terms",  "export", "examine"};
  std::string text = kNames.at(request.index());
  std::visit(
      [&](const auto& asked) {
        if constexpr (requires { asked.trial; }) text += " " + outline(asked.trial);
      },
      request);
  return text;
}

}  // namespace

Trace::Trace(const Request& request, const std::string& how) : what_(how + outline(request)) {}

Trace::~Trace() {
  if (std::getenv("DPCHECK_TRACE") == nullptr) return;
  using Seconds = std::chrono::duration<double>;
  std::fprintf(stderr, "%8.3f %7.3f  %s\n", Seconds(began_ - kProcessBegan).count(),
               Seconds(std::chrono::steady_clock::now() - began_).count(), what_.c_str());
}

}  // namespace dpcheck
