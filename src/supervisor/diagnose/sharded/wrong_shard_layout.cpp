// A rank's part of a weight is not what its code takes it for: deal the same weight out in another order.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "supervisor/diagnose/sharded/forward_trace.h"

namespace dpcheck {

const Code kWrongShardLayout({.name = "wrong-shard-layout", .place = 234, .text = R"entry(
A weight is cut so that a rank's part is not what its code takes it for.

A fused projection holds all queries, then all keys, then all values; or all gates, and then all values. Cut into one
run for each rank, rank 0 gets mostly the first of these, and then splits its run as if it had some of each. The model
trains, but as another one: weights that are loaded, or saved for one GPU, mean something else.

Use a layer for each part, or order the fused rows by head, so that every run holds whole heads.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn


 class Gated(nn.Module):
     def __init__(self):
         super().__init__()
         self.weight = nn.Parameter(torch.randn(8, 3).chunk(dist.get_world_size())[dist.get_rank()])

     def forward(self, x):
-        gate, value = nn.functional.linear(x, self.weight).chunk(2, -1)
+        gate, value = nn.functional.linear(x, self.weight).unflatten(-1, (-1, 2)).unbind(-1)
         return (gate.sigmoid() * value).sum(-1)


 dist.init_process_group("nccl")
 torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
 torch.manual_seed(0)
 model = Gated().cuda()
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
 for batch in torch.randn(2, 4, 3).cuda():
     optimizer.zero_grad()
     output = model(batch)
     dist.all_reduce(output)
     output.square().mean().backward()
     optimizer.step()
)entry"});

namespace {

constexpr size_t kMostAxes = 2;

// The length on one GPU and the number of ranks, for the axes that the latest values before `wrong` were cut along.
std::vector<std::pair<int64_t, int64_t>> cut_axes(const ForwardTrace& trace, const SpreadOperator& wrong) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (const SpreadOperator* op = &wrong; axes.size() < kMostAxes; --op) {
    for (const SpreadValue& value : op->arguments) {
      if (value.own.size() != value.whole.size() || value.own.size() < 2 || !value.is_activation) continue;
      for (const size_t axis : {value.own.size() - 1, size_t{1}}) {
        const std::pair cut(value.whole[axis], value.whole[axis] / value.own[axis]);
        if (cut.second > 1 && std::ranges::count(axes, cut) == 0) axes.push_back(cut);
      }
    }
    if (op == trace.operators.data() || &wrong - op > 4) break;
  }
  return axes;
}

std::vector<std::vector<int64_t>> likely_parts(const SpreadOperator& wrong) {
  std::vector<std::vector<int64_t>> choices{{}, {1, 1, 1}, {1, 1}, {1, 1, 1, 1}};
  int64_t unit = 0;
  for (const SpreadValue& part : wrong.results) {
    choices[0].push_back(std::reduce(part.whole.begin(), part.whole.end(), int64_t{1}, std::multiplies()));
    unit = std::gcd(unit, choices[0].back());
  }
  for (int64_t& size : choices[0]) size /= unit;
  if (choices[0].size() < 2 || std::ranges::count(choices, choices[0]) > 1) choices.erase(choices.begin());
  std::ranges::stable_partition(choices, [&](const auto& parts) { return parts.size() == wrong.results.size(); });
  return choices;
}

std::optional<Diagnosis> deal_anew(const FailedTrial& given) {
  const ForwardTrace trace = trace_forward(given, given.trial);
  const SpreadOperator* wrong = trace.first_wrong();
  const std::vector<std::pair<int64_t, int64_t>> axes =
      wrong == nullptr ? std::vector<std::pair<int64_t, int64_t>>() : cut_axes(trace, *wrong);
  if (wrong == nullptr || axes.empty()) return std::nullopt;
  // A model may have a second fused layer, which then shows as the next fault.
  const auto mends = [&](const Trial& trial) {
    const ForwardTrace after = trace_forward(given, trial);
    const SpreadOperator* next = after.first_wrong();
    return after.outcome.agrees() || (!after.outcome.raises() && after.count_wrong() < trace.count_wrong() &&
                                      (next == nullptr || next->where.line != wrong->where.line));
  };
  Finding finding{.code = kWrongShardLayout.name(), .where = wrong->where};
  for (const auto& [length, ranks] : axes) {
    for (const std::vector<int64_t>& parts : likely_parts(*wrong)) {
      Repair fused = Repair(repair::kFusedShards).by(length, ranks);
      fused.numbers.insert(fused.numbers.end(), parts.begin(), parts.end());
      const Trial trial = given.trial.with(fused);
      if (length % (ranks * std::reduce(parts.begin(), parts.end())) != 0 || trial == given.trial || !mends(trial))
        continue;
      if (std::ranges::count(layout_of(given).guessed, length) > 0)
        return Diagnosis{.repaired = trial};  // a better guess
      finding.message = fmt::format(
          "each rank has one run of a weight with {} fused parts, and takes it for its share of each", parts.size());
      finding.evidence = {
          fmt::format("the weight's {} outputs are cut into {} runs, and `{}` is the first operator to differ", length,
                      ranks, wrong->name())};
      finding.fix =
          "use a layer for each part, or order the fused outputs by head, so that every run holds whole heads";
      finding.repair = "each rank given its share of every part";
      return Diagnosis{{finding}, trial};
    }
  }
  for (const auto& [length, ranks] : axes) {
    const Trial in_runs = given.trial.with(Repair(repair::kShardsInRuns).by(length));
    if (in_runs == given.trial || !mends(in_runs)) continue;
    finding.message = "the weights that meet here are cut in different orders";
    finding.fix = "cut every weight and bias of the layers that share an axis in the same way";
    finding.repair = fmt::format("each rank given the next run of every axis of {}", length);
    return Diagnosis{{finding}, in_runs};
  }
  return std::nullopt;
}

const Experiment kDealAnewExperiment(Stage::sharded, 40, deal_anew);

}  // namespace

}  // namespace dpcheck
