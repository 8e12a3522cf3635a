#include "supervisor/check/script_memory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/check/script_command.h"
#include "supervisor/judge/wording.h"
#include "supervisor/memory/advice.h"
#include "supervisor/memory/cards.h"
#include "supervisor/workers/gpu_setup.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

int64_t capacity_of(const Script& script, const std::vector<Gpu>& gpus) {
  if (script.gpu_memory > 0 || !is_real(script.devices)) return script.gpu_memory;
  return std::ranges::min(gpus, {}, &Gpu::memory_bytes).memory_bytes - kContextBytes;
}

MemoryRunner runner_for(const ScriptCheck& check, const Script& script) {
  return {script, std::filesystem::absolute(check.out), check.allowed, {check.call.nodes == 0, check.call.gpus == 0}};
}

std::string doubt_of(const ScriptMemory& memory) {
  const std::optional<Location>& guess = memory.profile.job->guess;
  if (!guess || memory.profile.capacity == 0) return "";
  return fmt::format("whether it fits, since shapes at {}:{} depend on values that were not computed", guess->file,
                     guess->line);
}

}  // namespace

void check_script_memory(const ScriptCheck& check, const Options& options, const Progress& progress,
                         MemoryResult& result) {
  Cluster cluster;
  std::vector<Gpu>& gpus = result.results.gpus;
  if (options.devices != Devices::virtual_gpu) gpus = find_gpus(cluster, gpus_wanted(check.call));
  Script script = plan_script(check.call, options, static_cast<int>(gpus.size()));
  if (!options.devices && !gpus.empty() && !is_real(script.devices)) script.devices = Devices::shared;
  script.visible_gpus = cluster.visible_gpus(0);
  MemoryRunner runner = runner_for(check, script);
  ScriptMemory memory = profile_script(runner, capacity_of(script, gpus), true, progress);
  const auto record = [&] {
    ScenarioResult& scenario = result.results.scenarios.emplace_back(file_of(check.call));
    std::tie(scenario.notes, scenario.not_checked) = std::tie(memory.scope, memory.not_checked);
    scenario.coverage.batches_scanned = static_cast<int>(memory.batches_scanned);
    scenario.torch_version = memory.torch_version;
    if (memory.finding) scenario.findings.push_back(*memory.finding);
    if (!memory.finding && !doubt_of(memory).empty()) scenario.doubts.push_back(doubt_of(memory));
    result.profiles.push_back(memory.profile);
  };
  try {
    advise(runner, memory, progress);
  } catch (const Interrupted&) {
    record();
    throw;
  }
  record();
}

void check_fit(const ScriptCheck& check, const Options& options, const std::vector<Gpu>& gpus, const Progress& progress,
               ScenarioResult& result) {
  const Script script = plan_script(check.call, options, static_cast<int>(gpus.size()));
  const int64_t capacity = capacity_of(script, gpus);
  if (capacity == 0) return;
  std::string doubt;
  try {
    MemoryRunner runner = runner_for(check, script);
    ScriptMemory memory = profile_script(runner, capacity, false, progress);
    doubt = doubt_of(memory);
    if (memory.finding) {
      memory.finding->weigh(options.accept);
      memory.finding->evidence.emplace_back(
          "this is predicted from shapes; `dpcheck memory` shows the parts, and tries what would fit");
      // A run that has met the shortage knows only its line.
      std::erase_if(result.findings, [&](const Finding& old) {
        return old.code == memory.finding->code && result.findings.size() == 1;
      });
      result.add(*memory.finding);
      result.order_findings();
      return result.checks.failed(CheckId::memory, memory.finding->message);
    }
    if (doubt.empty()) {
      result.checks.held(CheckId::memory,
                         fmt::format("that it fits {}: it needs {}, by a prediction with {}", format_bytes(capacity),
                                     format_bytes(memory.profile.job->need), fmt::join(memory.scope, " and ")));
      for (const std::string& rest : memory.not_checked) result.not_checked.push_back("the memory of " + rest);
      return;
    }
  } catch (const CannotCheck& error) {
    doubt = "whether it fits, since " + first_line(error.what());
  } catch (const Interrupted&) {
    doubt = "whether it fits, since the check was ended first";
  }
  result.checks.skipped(CheckId::memory, doubt);
  if (options.gpu_memory > 0 && result.status() == 0) result.doubts.push_back(doubt);
}

}  // namespace dpcheck
