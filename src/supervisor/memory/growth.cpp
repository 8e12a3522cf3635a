#include "supervisor/memory/growth.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "supervisor/judge/wording.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {

const Code kMemoryGrowth({.name = "memory-growth", .place = 290, .text = R"entry(
Something is kept from every step, so memory climbs until a batch no longer fits.

A tensor that has a history keeps its whole graph alive. Adding up losses, or carrying state, without `.detach()` chains
every step to the last. dpcheck goes round your batches until the growth levels off or clearly does not, so warm-up,
batches of different sizes and queues with a limit do not count.

Store a number with `.item()`, and a tensor with `.detach()`. Move what you collect to the CPU.

@@ --strategy dp
 import torch
 from torch import nn

 losses = []


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
     loss = model(batch.to(device)).square().mean()
-    losses.append(loss)
+    losses.append(loss.item())
     return loss
)entry"});

namespace {

constexpr int kFirstLook = 6;       // steps
constexpr int kLongestLook = 512;   // a queue of recent results has filled up by then
constexpr double kTimeToLook = 10;  // seconds; the next look takes four times as long
constexpr double kFewScalars = 64;  // bytes a step: a log of losses is no leak

struct Growth {
  Holder holder;  // has no name if none was found
  double held = 0;
  double nodes = 0;
  bool chained = false;  // the same few tensors lead to ever more history, so this is no queue that is still filling
};

std::optional<Growth> growth_in(const TrialRun& run) {
  if (run.failure) return std::nullopt;
  const std::vector<StepSummary>& steps = run.ranks.at(0).steps;
  const auto series = [&](const std::string& name, int64_t Holder::* measure) {
    std::vector<int64_t> values(steps.size());
    for (size_t i = 0; i < steps.size(); ++i) {
      for (const Holder& holder : steps[i].holders) values[i] += holder.name == name ? holder.*measure : 0;
    }
    return values;
  };
  std::vector<int64_t> held(steps.size());
  std::ranges::transform(steps, held.begin(), [](const StepSummary& step) { return step.memory.at(0).held; });
  for (const Holder& holder : steps.back().holders) {
    const double nodes = climb(series(holder.name, &Holder::nodes));
    const double bytes = climb(series(holder.name, &Holder::bytes));
    if (!holder.name.empty() && (nodes > 0 || bytes > kFewScalars))
      return Growth{holder, climb(held), nodes, nodes > 0 && bytes == 0 && holder.bytes > 0};
  }
  const bool fills_queue = climb(series("", &Holder::bytes)) > 0;
  return climb(held) > kFewBlocks && !fills_queue ? std::optional(Growth{{}, climb(held)}) : std::nullopt;
}

Trial going_round(Trial trial, size_t batches, size_t steps) {
  const std::vector<BatchRecipe> given = std::exchange(trial.batches, {});
  for (size_t step = 0; step < steps; ++step) trial.batches.push_back(given[step % std::min(batches, given.size())]);
  return trial;
}

Finding describe_growth(const Growth& growth, const Trial& trial) {
  const std::string name = quoted_or(growth.holder.name, "something");
  Finding finding{
      .code = kMemoryGrowth.name(),
      .message = fmt::format("{} keeps {} of every step", name, growth.nodes > 0 ? "the history" : "tensors"),
      .where = growth.holder.where,
      .subject = growth.holder.name,
      .fix = growth.nodes > 0 ? "store it with `.detach()`, or as a number with `.item()`; carried state needs "
                                "`.detach()` between steps"
                              : "move what you collect to the CPU, or keep only the last few",
      .trial = trial};
  finding.evidence.push_back(
      fmt::format("over {} steps on the same batches it never levels off: each step adds {} on the GPU and {:.0f} "
                  "nodes of the graph",
                  trial.batches.size(), format_bytes(static_cast<int64_t>(growth.held)), growth.nodes));
  finding.modules = {finding.where.module};
  finding.accept_line = finding.code;
  return finding;
}

}  // namespace

double climb(const std::vector<int64_t>& series) {
  const size_t half = series.size() / 2;
  const size_t tail = std::max<size_t>(series.size() / 4, 2);
  const std::span all(series);
  const int64_t early = std::ranges::max(all.first(half));
  const int64_t later = std::ranges::max(all.first(series.size() - tail));
  if (std::ranges::min(all.last(tail)) <= early || std::ranges::max(all.last(tail)) <= later) return 0;
  return static_cast<double>(std::ranges::max(all) - early) / static_cast<double>(series.size() - half);
}

std::optional<Finding> find_growth(TrialRunner& runner, const Trial& sound) {
  Trial base = without_limit(sound, Devices::virtual_gpu);
  Trial first = going_round(base, 2, kFirstLook);
  std::optional<Growth> growth = growth_in(measure(runner, first));
  base.probes = first.probes;
  Trial longest;
  double seconds = 0;
  for (size_t steps = 32; growth && steps <= kLongestLook && seconds < kTimeToLook; steps *= 4) {
    longest = going_round(base, base.batches.size(), std::max(steps, 4 * base.batches.size()));
    const TrialRun run = runner.run(longest);
    growth = growth_in(run);
    if (!growth || growth->chained) break;
    seconds = run.ranks[0].seconds;
  }
  if (!growth) return std::nullopt;

  Finding finding = describe_growth(*growth, longest);
  Trial released = going_round(base, base.batches.size(), 4 * std::max<size_t>(base.batches.size(), 4));
  if (growth->holder.name.empty()) return finding;
  const TrialRun run = runner.run(released.with({repair::kRelease, growth->holder.name}));
  finding.confirmed = !run.failure && !growth_in(run);
  if (finding.confirmed)
    finding.evidence.push_back(
        fmt::format("confirmed: with `{}` let go after each step, memory stays level", finding.subject));
  return finding;
}

}  // namespace dpcheck
