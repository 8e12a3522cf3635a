#include "supervisor/memory/script_runs.h"

#include <algorithm>

#include "protocol/request.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

constexpr double kLongestRun = 900;

}  // namespace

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
  write_settings(script.folder, settings);
  fence_.reset();
  const ScriptEnding ending = run_script(script, &fence_);
  if (interrupted()) throw Interrupted();
  fence_.fill_caches(runs_.path() / "store" / "pretends");
  if (ending.stalled) throw CannotCheck("the script did not get through its batches in time; --timeout gives more");
  MemoryRun done = read_memory_run(script.folder, ending.status);
  fs::remove_all(script.folder);
  return done;
}

}  // namespace dpcheck
