#include "supervisor/report/memory.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "supervisor/judge/wording.h"
#include "supervisor/report/json.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

constexpr int64_t kContextBytes = int64_t{600} << 20U;  // an H100's, with cuDNN and cuBLAS loaded

const char* source_of(const MemoryProfile& profile) { return profile.measured ? "measured" : "predicted"; }

// Adam keeps two numbers for each weight that is trained.
int64_t adam_bytes(const MemoryProfile& profile) { return 2 * profile.devices.front().weights; }

std::string format_profile(const MemoryProfile& profile) {
  const Trial& trial = profile.trial;
  std::string text =
      fmt::format("\n{}, {}: the peak is {}, at batch {} ({})\n",
                  trial.gpus == 1 ? "1 GPU" : fmt::format("{} on {} GPUs", to_string(trial.strategy), trial.gpus),
                  source_of(profile), format_bytes(profile.peak), profile.worst_batch, profile.worst_size);
  constexpr auto kRow = "  {:<4}{:>12}{:>12}{:>12}{:>13}{:>15}{:>17}\n";
  text += fmt::format(kRow, "GPU", "peak", "weights", "gradients", "activations", "cuDNN reserve", "cuDNN workspace");
  for (size_t i = 0; i < profile.devices.size(); ++i) {
    const DeviceMemory& one = profile.devices[i];
    text += fmt::format(kRow, i, format_bytes(one.peak), format_bytes(one.weights), format_bytes(one.gradients),
                        format_bytes(activation_bytes(one)), format_bytes(one.reserve), format_bytes(one.workspace));
  }
  if (profile.most_rows)
    text += fmt::format("  the largest batch that fits {}: {}\n", format_bytes(profile.capacity),
                        counted(*profile.most_rows, "row"));
  return profile.neighbours.empty() ? text : text + "  " + profile.neighbours + "\n";
}

nlohmann::ordered_json profile_json(const MemoryProfile& profile) {
  nlohmann::ordered_json json{{"peak_bytes", profile.peak},
                              {"largest_batch", nullptr},
                              {"source", source_of(profile)},
                              {"strategy", profile.trial.gpus == 1 ? "single" : to_string(profile.trial.strategy)},
                              {"gpus", profile.trial.gpus},
                              {"worst_batch", profile.worst_batch},
                              {"capacity_bytes", nullptr},
                              {"fits", profile.fits},
                              {"devices", nlohmann::ordered_json::array()}};
  if (profile.most_rows) json["largest_batch"] = *profile.most_rows;
  if (profile.capacity > 0) json["capacity_bytes"] = profile.capacity;
  for (const DeviceMemory& one : profile.devices) {
    json["devices"].push_back({{"peak_bytes", one.peak},
                               {"weights_bytes", one.weights},
                               {"gradients_bytes", one.gradients},
                               {"activations_bytes", activation_bytes(one)},
                               {"cudnn_reserve_bytes", one.reserve},
                               {"cudnn_workspace_bytes", one.workspace}});
  }
  return json;
}

}  // namespace

std::string format_memory(const MemoryResult& result) {
  if (result.results.scenarios.empty()) return "";
  const ScenarioResult& scenario = result.results.scenarios.front();
  std::string text = fmt::format("{}: the largest of {}\n", printable(scenario.file.name),
                                 counted(scenario.coverage.batches_scanned, "batch"));
  for (const MemoryProfile& profile : result.profiles) text += format_profile(profile);
  text += fmt::format(
      "\nleft out: the optimiser's state (Adam: up to {}; SGD with momentum: half of that), the CUDA context (about {} "
      "for each process), and the allocator's gaps (often 5 to 10%)\n",
      format_bytes(adam_bytes(result.profiles.front())), format_bytes(kContextBytes));
  for (const std::string& line : scenario.not_checked) text += "not checked: " + printable(line) + "\n";
  for (const Finding& finding : scenario.findings) text += "\n" + format_finding(finding, false);
  return text;
}

std::string format_memory_json(const MemoryResult& result) {
  nlohmann::ordered_json json = nlohmann::ordered_json::parse(format_json(result.results));
  if (!result.profiles.empty()) {
    const MemoryProfile& fullest = *std::ranges::max_element(result.profiles, {}, &MemoryProfile::peak);
    json.update(profile_json(fullest));
    json["left_out"] = {{"adam_state_bytes", adam_bytes(fullest)}, {"cuda_context_bytes", kContextBytes}};
  }
  for (const MemoryProfile& profile : result.profiles) json["profiles"].push_back(profile_json(profile));
  return json.dump(2) + "\n";
}

}  // namespace dpcheck
