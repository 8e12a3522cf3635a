// First divergence. Where rows do not interact, every value that an operator gives a shard is also among the values
// that it gives the whole batch. That holds in any layout, so nothing needs to know where the rows are.
#include <ATen/ATen.h>

#include "engine/search/experiments.h"
#include "engine/tensors/rough_match.h"

namespace dpcheck {
namespace {

constexpr int64_t kSampleSize = 512;
constexpr size_t kMostSamples = 20'000;

struct Sample {
  std::string operation;
  LazyLocation site;
  bool inside_call = false;
  at::Tensor unseen;
};

using Watcher = std::function<void(const std::string& operation, const at::Tensor& result, const EventLog&)>;

// Shows `watch` the results of the last step's forward operators that compute from floating-point values.
void run_watched(LoadedScenario& scenario, const Trial& trial, const RankPlacement& placement, Part part,
                 const Watcher& watch) {
  const int last = static_cast<int>(trial.batches.size()) - 1;
  std::optional<StepRunner> runner;
  const auto watcher = [&](OpCall& call) {
    const std::vector<at::Tensor> inputs = call.tensors();
    const bool computes = runner->context().log.step == last && !in_backward() && !call.is_collective() &&
                          (inputs.empty() || !call.aliases(0) || call.writes(0)) &&
                          call.name().find("empty") == std::string_view::npos && !call.name().ends_with("_like") &&
                          std::ranges::any_of(inputs, &at::Tensor::is_floating_point);
    call.proceed();
    for (const at::Tensor& result : computes ? call.tensors() : std::vector<at::Tensor>()) {
      if (result.is_floating_point() && result.layout() == at::kStrided)
        watch(std::string(call.name()), result, runner->context().log);
    }
  };
  runner.emplace(scenario, trial, placement, RunOptions{.watcher = watcher});
  try {
    runner->start();
    for (int index = 0; index <= last; ++index) runner->step(index, part);
  } catch (const UserError&) {
    return;  // what it computed before it raised still counts
  }
}

}  // namespace

Divergence find_divergence(LoadedScenario& scenario, const FindDivergence& request) {
  const bool in_series = request.trial.wrapping == Wrapping::series;
  std::vector<Sample> samples;
  std::multimap<std::string, size_t> by_operation;
  run_watched(scenario, request.trial, request.placement, {0, in_series ? 1 : request.shards, true},
              [&](const std::string& operation, const at::Tensor& result, const EventLog& log) {
                if (samples.size() >= kMostSamples) return;
                const at::Tensor flat = snapshot(result).flatten();
                by_operation.emplace(operation, samples.size());
                samples.push_back({operation, scenario.subject->here(), log.inside_call,
                                   flat.slice(0, 0, flat.numel(), (flat.numel() / kSampleSize) | 1).clone()});
              });

  Trial whole = request.trial;
  whole.wrapping = Wrapping::whole;
  run_watched(scenario, whole, request.placement, {},
              [&](const std::string& operation, const at::Tensor& result, const EventLog&) {
                std::vector<Sample*> waiting;
                std::vector<at::Tensor> values;
                for (auto [next, end] = by_operation.equal_range(operation); next != end; ++next) {
                  Sample& sample = samples[next->second];
                  if (sample.unseen.numel() == 0) continue;
                  waiting.push_back(&sample);
                  values.push_back(sample.unseen);
                }
                if (waiting.empty()) return;
                const at::Tensor missing = ~ValueSet(result).holds(at::cat(values));
                int64_t offset = 0;
                for (Sample* sample : waiting) {
                  const int64_t count = sample->unseen.numel();
                  sample->unseen =
                      sample->unseen.masked_select(missing.narrow(0, std::exchange(offset, offset + count), count));
                }
              });

  const auto differs = [](const Sample& sample) { return sample.unseen.numel() > 0; };
  const auto first = std::ranges::find_if(samples, differs);
  if (first == samples.end()) return {};
  return {true, first->operation, first->site(), first->inside_call,
          static_cast<int>(std::ranges::count_if(samples, differs)) - 1};
}

}  // namespace dpcheck
