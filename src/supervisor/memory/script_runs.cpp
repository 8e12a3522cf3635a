#include "supervisor/memory/script_runs.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "supervisor/input/journal.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace journal {
namespace {

#include "memory_conversions.inc"

}  // namespace
}  // namespace journal

namespace {

namespace fs = std::filesystem;

constexpr double kLongestRun = 900;

std::vector<MemoryEvent> read_history(const fs::path& file) {
  std::vector<MemoryEvent> events(fs::exists(file) ? fs::file_size(file) / sizeof(MemoryEvent) : 0);
  std::ifstream(file, std::ios::binary)
      .read(reinterpret_cast<char*>(events.data()), static_cast<std::streamsize>(events.size() * sizeof(MemoryEvent)));
  return events;
}

MemoryRun read_memory_run(const fs::path& folder, const ScriptEnding& ending) {
  MemoryRun run{.has_ended = ending.status == 0 && !ending.stalled};
  for (fs::path file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    if (file.extension() != ".jsonl") continue;
    ProcessMemory process;
    journal::read_lines(file, [&](const nlohmann::json& line) { journal::add_note(line, process); });
    for (const OutcomeNote& outcome : process.outcomes) {
      run.has_ended = run.has_ended && !outcome.stopped;
      // A launcher only repeats that a rank has failed.
      if (!outcome.message.empty() && (!run.failure || (outcome.takes_part && !run.failure->takes_part)))
        run.failure = outcome;
    }
    if (process.marks.empty() && process.nodes.empty()) continue;
    process.history = read_history(file.replace_extension(".history"));
    process.rank = process.marks.empty() ? 0 : process.marks.back().rank;
    run.processes.push_back(std::move(process));
  }
  std::ranges::stable_sort(run.processes, {}, &ProcessMemory::rank);
  if (ending.stalled) throw CannotCheck("the script did not get through its batches in time; --timeout gives more");
  if (!run.failure && ending.status != 0)
    run.failure = OutcomeNote{.message = fmt::format("it ended with status {}", ending.status)};
  return run;
}

}  // namespace

bool has_failed_early(const MemoryRun& run) {
  const auto has_trained = [](const ProcessMemory& process) {
    return std::ranges::any_of(process.marks, [](const MarkNote& mark) {
      return mark.update > 1 && (mark.loader >= 0 ? mark.moment == Moment::end : mark.moment == Moment::repeat);
    });
  };
  return run.failure && std::ranges::none_of(run.processes, has_trained);
}

MemoryRunner::MemoryRunner(Script script, const fs::path& out, const Permissions& allowed, std::pair<bool, bool> finds)
    : script_(std::move(script)), fence_(out, "memory", {.servers = allowed.servers}), finds_(finds) {
  fence_.open(runs_.path());
  fs::create_directory(runs_.path() / "store");
  std::tie(script_.observer, script_.is_unseen, script_.other_hosts) = std::tuple("memory", true, nullptr);
  script_.longest = std::exchange(script_.timeout, std::nullopt).value_or(kLongestRun);
}

MemoryRun MemoryRunner::predict(MemorySettings trial, int gpus) {
  Script script = script_;
  script.devices = Devices::virtual_gpu;
  if (gpus > 0) {
    script.gpus = gpus;
    script.processes = script.processes > 0 ? gpus : 0;
    if (script.count_word) script.command.at(*script.count_word) = std::to_string(gpus);
    trial.reference_ranks = gpus * script.nodes;
  }
  std::tie(trial.predicts, trial.computes) = std::pair(true, computes_);
  std::tie(trial.finds_nodes, trial.finds_gpus) = std::exchange(finds_, {});
  MemoryRun done = run(script, trial);
  for (const ProcessMemory& process : done.processes) {
    if (process.nodes.empty()) continue;
    if (trial.finds_nodes) script_.nodes = std::max(script_.nodes, process.nodes[0].nodes);
    if (trial.finds_gpus) script_.gpus = std::max(script_.gpus, process.nodes[0].gpus);
    return predict(trial, gpus);
  }
  return done;
}

MemoryRun MemoryRunner::measure() { return run(script_, {.loader = -1}); }

MemoryRun MemoryRunner::run(Script script, MemorySettings settings) {
  script.folder = runs_.path() / std::to_string(count_++);
  std::tie(settings.store, settings.nodes) = std::pair(runs_.path() / "store", script.nodes);
  fs::create_directories(script.folder / "states");
  if (!(std::ofstream(script.folder / "settings.json") << journal::text_of(journal::json_of(settings)) << std::flush))
    throw CannotCheck(script.folder.string() + " cannot be written to");
  fence_.reset();
  const ScriptEnding ending = run_script(script, &fence_);
  if (interrupted()) throw Interrupted();
  fence_.fill_caches(runs_.path() / "store" / "pretends");
  MemoryRun done = read_memory_run(script.folder, ending);
  fs::remove_all(script.folder);
  return done;
}

}  // namespace dpcheck
