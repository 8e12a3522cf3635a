#include "engine/search/divergence.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "engine/search/experiments.h"
#include "engine/tensors/rough_match.h"

namespace dpcheck {
namespace {

constexpr int64_t kSampleSize = 512;
constexpr size_t kMostSamples = 20'000;

// Runs the operator, and returns its results if it is of the step's forward pass and computes from floating point.
std::vector<at::Tensor> computed_results(OpCall& call, bool in_step) {
  const std::vector<at::Tensor> inputs = call.tensors();
  const bool computes = in_step && !in_backward() && !call.is_collective() &&
                        (inputs.empty() || !call.aliases(0) || call.writes(0)) &&
                        call.name().find("empty") == std::string_view::npos && !call.name().ends_with("_like") &&
                        std::ranges::any_of(inputs, &at::Tensor::is_floating_point);
  call.proceed();
  std::vector<at::Tensor> results = computes ? call.tensors() : std::vector<at::Tensor>();
  std::erase_if(results,
                [](const at::Tensor& one) { return !one.is_floating_point() || one.layout() != at::kStrided; });
  return results;
}

void run_watched(LoadedScenario& scenario, const Trial& trial, const RankPlacement& placement, Part part,
                 const std::function<void(OpCall&, const EventLog&, int step)>& watch) {
  const int last = static_cast<int>(trial.batches.size()) - 1;
  std::optional<StepRunner> runner;
  runner.emplace(scenario, trial, placement,
                 RunOptions{.watcher = [&](OpCall& call) { watch(call, runner->context().log, last); }});
  try {
    runner->start();
    for (int index = 0; index <= last; ++index) runner->step(index, part);
  } catch (const UserError&) {
    return;  // what it computed before it raised still counts
  }
}

}  // namespace

void DivergenceSearch::add(Sample sample) {
  by_operation_.emplace(sample.operation, samples_.size());
  samples_.push_back(std::move(sample));
}

void DivergenceSearch::sample(OpCall& call, const EventLog& log, int step) {
  for (const at::Tensor& result : computed_results(call, log.step == step && samples_.size() < kMostSamples)) {
    if (in_script && !result.requires_grad()) continue;
    const at::Tensor flat = snapshot(result).flatten();
    add({std::string(call.name()), log.code().here(), log.inside_call,
         flat.slice(0, 0, flat.numel(), (flat.numel() / kSampleSize) | 1).clone()});
  }
}

void DivergenceSearch::look_for_samples(OpCall& call, const EventLog& log, int step) {
  for (const at::Tensor& result : computed_results(call, log.step == step)) {
    made_by_whole_.emplace(call.name());
    std::vector<Sample*> waiting;
    std::vector<at::Tensor> values;
    for (auto [next, end] = by_operation_.equal_range(std::string(call.name())); next != end; ++next) {
      Sample& sample = samples_[next->second];
      if (sample.unseen.numel() == 0) continue;
      waiting.push_back(&sample);
      values.push_back(sample.unseen);
    }
    if (waiting.empty()) return;
    const at::Tensor missing = ~ValueSet(result).holds(at::cat(values));
    int64_t offset = 0;
    for (Sample* sample : waiting) {
      const int64_t count = sample->unseen.numel();
      sample->unseen = sample->unseen.masked_select(missing.narrow(0, std::exchange(offset, offset + count), count));
    }
  }
}

Divergence DivergenceSearch::result() const {
  const auto differs = [&](const Sample& sample) {
    return sample.unseen.numel() > 0 && (!in_script || made_by_whole_.contains(sample.operation));
  };
  const auto first = std::ranges::find_if(samples_, differs);
  if (first == samples_.end()) return {};
  return {true, first->operation, first->site(), first->inside_call,
          static_cast<int>(std::ranges::count_if(samples_, differs)) - 1};
}

NamedTensors DivergenceSearch::save() const {
  NamedTensors saved;
  for (const auto& [operation, site, inside_call, unseen] : samples_) {
    const Location where = site();
    saved.emplace_back(fmt::format("{} {} {:d} {} {}\n{}\n{}", saved.size(), operation, inside_call, where.line,
                                   where.function, where.module, where.file),
                       unseen);
  }
  return saved;
}

void DivergenceSearch::load(const NamedTensors& saved) {
  for (const auto& [name, values] : saved) {
    std::istringstream words(name);
    size_t number = 0;
    Sample sample{.unseen = values.clone()};
    Location where;
    (words >> number >> sample.operation >> sample.inside_call >> where.line).ignore();
    std::getline(std::getline(std::getline(words, where.function), where.module), where.file, '\0');
    sample.site = [where] { return where; };
    add(std::move(sample));
  }
}

Divergence find_divergence(LoadedScenario& scenario, const FindDivergence& request) {
  const bool in_series = request.trial.wrapping == Wrapping::series;
  DivergenceSearch search;
  run_watched(scenario, request.trial, request.placement, {0, in_series ? 1 : request.shards, true},
              std::bind_front(&DivergenceSearch::sample, &search));
  Trial whole = request.trial;
  whole.wrapping = Wrapping::whole;
  run_watched(scenario, whole, request.placement, {}, std::bind_front(&DivergenceSearch::look_for_samples, &search));
  return search.result();
}

}  // namespace dpcheck
