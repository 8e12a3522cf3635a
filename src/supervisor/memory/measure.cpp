#include "supervisor/memory/measure.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int kMostGuesses = 24;
constexpr int64_t kMostElements = int64_t{1} << 29U;  // of a batch, which is really built
constexpr int64_t kMostRowsTried = 1 << 20;

}  // namespace

Trial for_measuring(Trial trial) {
  trial.precision = Precision::model;
  trial.probes = {Probe::memory_only};
  if (!is_real(trial.devices)) trial.probes.insert(Probe::shapes_only);
  return trial;
}

Trial without_limit(Trial trial, Devices devices) {
  trial.devices = devices;
  trial = for_measuring(trial);
  trial.probes.insert(Probe::unlimited);
  return trial;
}

TrialRun measure(TrialRunner& runner, Trial& trial) {
  TrialRun run = runner.run(trial);
  if (!run.failure || run.failure->kind != Failure::Kind::exception || !trial.has(Probe::shapes_only)) return run;
  trial.probes.erase(Probe::shapes_only);
  return runner.run(trial);
}

int64_t peak_bytes(const TrialRun& run, std::optional<int> step) {
  int64_t most = 0;
  for (const Observation& rank : run.ranks) {
    for (int index = 0; index < std::ssize(rank.steps); ++index) {
      if (step.value_or(index) != index) continue;
      for (const DeviceMemory& device : rank.steps[index].memory) most = std::max(most, device.peak);
    }
  }
  return most;
}

std::vector<DeviceMemory> device_peaks(const TrialRun& run) {
  std::vector<DeviceMemory> devices;
  for (const Observation& rank : run.ranks) {
    const size_t first = devices.size();
    for (const StepSummary& step : rank.steps) {
      devices.resize(std::max(devices.size(), first + step.memory.size()));
      for (size_t i = 0; i < step.memory.size(); ++i) {
        if (step.memory[i].peak > devices[first + i].peak) devices[first + i] = step.memory[i];
      }
    }
  }
  return devices;
}

// Memory is nearly linear in the rows, so each guess is read off the line through the last two that were measured.
std::optional<int> most_rows(TrialRunner& runner, Trial trial, const BatchRecipe& batch, int64_t capacity) {
  const BatchSummary* summary = summary_of(batch.index, runner.description());
  if (summary == nullptr || summary->rows == 0) return std::nullopt;
  trial = for_measuring(trial);
  // A real card also loses memory between its blocks, so only running within the limit shows what fits.
  if (!is_real(trial.devices)) trial.probes.insert(Probe::unlimited);
  const int64_t unit = trial.has_ranks() ? trial.gpus : 1;
  const int64_t most =
      std::min(kMostRowsTried, kMostElements * summary->rows / std::max<int64_t>(summary->elements, 1));
  int64_t fits = 0;
  int64_t too_many = std::max(most / unit, int64_t{summary->rows}) + 1;
  std::vector<std::pair<double, double>> measured;
  int64_t guess = std::max<int64_t>(summary->rows / unit, 1);
  for (int tried = 0; tried < kMostGuesses && too_many - fits > 1; ++tried) {
    trial.batches = {{batch.index, some_rows(*summary, static_cast<int>(guess * unit)), batch.max_length}};
    const TrialRun run = runner.run(trial);
    if (run.failure && run.failure->kind != Failure::Kind::out_of_memory && !is_real(trial.devices))
      return std::nullopt;
    (run.failure || peak_bytes(run) > capacity ? too_many : fits) = guess;
    if (!run.failure) measured.emplace_back(guess, peak_bytes(run));
    const auto [rows, bytes] = measured.empty() ? std::pair(0.0, 0.0) : measured.back();
    const auto [rows_before, bytes_before] = measured.size() > 1 ? measured.end()[-2] : std::pair(0.0, 0.0);
    const double slope = (bytes - bytes_before) / (rows - rows_before);
    const bool follows_line = !run.failure && slope > 0 && tried < kMostGuesses / 3;
    const double next = follows_line ? rows + (static_cast<double>(capacity) - bytes) / slope
                                     : static_cast<double>(std::min((fits + too_many) / 2, 4 * guess));
    guess = static_cast<int64_t>(
        std::max(std::min(next, static_cast<double>(too_many - 1)), static_cast<double>(fits + 1)));
  }
  return static_cast<int>(fits * unit);
}

std::string describe_batch(const BatchRecipe& batch, const Description& description) {
  const BatchSummary* summary = summary_of(batch.index, description);
  const auto rows = std::ssize(rows_of(batch, description));
  if (summary == nullptr || rows == 0) return summary == nullptr ? "" : counted(summary->elements, "value");
  const int length = length_of(batch, description);
  return counted(rows, "row") + (length > 0 ? fmt::format(" of length {}", length) : "");
}

std::string describe_neighbours(const TrialRun& run, int own_processes) {
  constexpr int64_t kLargestContext = int64_t{1} << 30U;
  const CardMemory card = run.fullest_card();
  if (card.foreign <= own_processes * kLargestContext) return "";
  return fmt::format("other processes hold about {} of GPU {}'s {}; `nvidia-smi` lists them",
                     format_bytes(card.foreign), card.device, format_bytes(card.total));
}

}  // namespace dpcheck
