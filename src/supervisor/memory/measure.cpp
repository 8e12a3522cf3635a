#include "supervisor/memory/measure.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/derived.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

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

// Memory is nearly linear in the size, so each guess is read off the line through the last two that were measured.
std::optional<int64_t> largest_size(const SizeSearch& search, const std::function<Need(int64_t)>& need_of) {
  constexpr int kGuessesOnLine = 8;
  int64_t fits = 0;
  int64_t too_many = search.most + 1;
  std::vector<std::pair<double, double>> measured;
  int64_t guess = search.first;
  const auto least_step = [&] {
    return std::max<int64_t>(static_cast<int64_t>(search.precision * static_cast<double>(fits)), 1);
  };
  for (int tried = 0; tried < search.tries && too_many - fits > least_step(); ++tried) {
    const Need need = need_of(guess);
    if (!need) return std::nullopt;
    (!*need || **need > search.capacity ? too_many : fits) = guess;
    if (*need) measured.emplace_back(guess, **need);
    const auto [size, bytes] = measured.empty() ? std::pair(0.0, 0.0) : measured.back();
    const auto [size_before, bytes_before] = measured.size() > 1 ? measured.end()[-2] : std::pair(0.0, 0.0);
    const double slope = (bytes - bytes_before) / (size - size_before);
    const bool follows_line = *need && slope > 0 && tried < kGuessesOnLine;
    const double next = follows_line ? size + (static_cast<double>(search.capacity) - bytes) / slope
                                     : static_cast<double>(std::min((fits + too_many) / 2, 4 * guess));
    guess = static_cast<int64_t>(std::max(std::min(next, static_cast<double>(too_many - least_step())),
                                          static_cast<double>(fits + least_step())));
  }
  return fits;
}

std::optional<int> most_rows(TrialRunner& runner, Trial trial, const BatchRecipe& batch, int64_t capacity) {
  const BatchSummary* summary = summary_of(batch.index, runner.description());
  if (summary == nullptr || summary->rows == 0) return std::nullopt;
  trial = for_measuring(trial);
  // A real card also loses memory between its blocks, so only running within the limit shows what fits.
  if (!is_real(trial.devices)) trial.probes.insert(Probe::unlimited);
  const int64_t unit = trial.has_ranks() ? trial.gpus : 1;
  const int64_t most =
      std::min(kMostRowsTried, kMostElements * summary->rows / std::max<int64_t>(summary->elements, 1));
  const SizeSearch search{std::max<int64_t>(summary->rows / unit, 1), std::max(most / unit, int64_t{summary->rows}),
                          capacity};
  const std::optional<int64_t> fits = largest_size(search, [&](int64_t rows) -> Need {
    trial.batches = {{batch.index, some_rows(*summary, static_cast<int>(rows * unit)), batch.max_length}};
    const TrialRun run = runner.run(trial);
    if (!run.failure) return std::optional(peak_bytes(run));
    const bool is_short = run.failure->kind == Failure::Kind::out_of_memory || is_real(trial.devices);
    return is_short ? Need(std::in_place) : std::nullopt;
  });
  return fits ? std::optional(static_cast<int>(*fits * unit)) : std::nullopt;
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
