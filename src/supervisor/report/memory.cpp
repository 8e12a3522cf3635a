#include "supervisor/report/memory.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>

#include "supervisor/judge/wording.h"
#include "supervisor/memory/cards.h"
#include "supervisor/report/json.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

constexpr size_t kMostLines = 5;
constexpr size_t kMostGpusShown = 4;

// In the order of MemoryPart: each one's name, and its field in the JSON.
constexpr std::array<std::pair<const char*, const char*>, MemoryParts::kCount> kParts{
    {{"weights", "weights_bytes"},
     {"gradients", "gradients_bytes"},
     {"optimiser's state", "optimizer_state_bytes"},
     {"optimiser's temporaries", "optimizer_temporaries_bytes"},
     {"buckets and gathers", "wrapper_bytes"},
     {"activations", "activations_bytes"},
     {"cuDNN reserve", "cudnn_reserve_bytes"},
     {"workspace", "cudnn_workspace_bytes"},
     {"kept in the whole epoch", "kept_bytes"},
     {"other ranks' tensors", "other_ranks_bytes"}}};

const char* source_of(const MemoryProfile& profile) { return profile.measured ? "measured" : "predicted"; }

// Adam keeps two numbers for each weight that is trained.
int64_t adam_bytes(const MemoryProfile& profile) { return 2 * profile.devices.front().parts[MemoryPart::weights]; }

std::string path_in_package(const std::string& file) {
  constexpr std::string_view kPackages = "-packages/";
  const size_t start = file.rfind(kPackages);
  return start == std::string::npos ? short_path(file) : file.substr(start + kPackages.size());
}

// Of many GPUs, the first few and the fullest.
std::string format_parts(const MemoryProfile& profile) {
  std::set<size_t> shown{
      static_cast<size_t>(std::ranges::max_element(profile.devices, {}, &GpuPeak::peak) - profile.devices.begin())};
  for (size_t gpu = 0; gpu < profile.devices.size() && shown.size() < kMostGpusShown; ++gpu) shown.insert(gpu);
  std::string text = fmt::format("  {:<24}", "");
  for (const size_t gpu : shown) text += fmt::format("{:>12}", fmt::format("GPU {}", gpu));
  const auto add_row = [&](const char* name, const std::function<int64_t(const GpuPeak&)>& bytes) {
    if (std::ranges::max(profile.devices | std::views::transform(bytes)) == 0) return;
    text += fmt::format("\n  {:<24}", name);
    for (const size_t gpu : shown) text += fmt::format("{:>12}", format_bytes_of(profile, bytes(profile.devices[gpu])));
  };
  for (size_t part = 0; part < MemoryParts::kCount; ++part)
    add_row(kParts.at(part).first, [&](const GpuPeak& gpu) { return gpu.parts.bytes.at(part); });
  add_row("peak", &GpuPeak::peak);
  add_row("reserved", &GpuPeak::reserved);
  return text + "\n";
}

std::string format_job(const MemoryProfile& profile) {
  const JobProfile& job = *profile.job;
  std::string text = job.lines.empty() ? "" : "  the lines that hold the most:\n";
  for (const auto& [where, bytes] : job.lines | std::views::take(kMostLines))
    text += printable(
        fmt::format("  {:>12}  {}:{}\n", format_bytes_of(profile, bytes), path_in_package(where.file), where.line));
  if (job.guess)
    text += printable(fmt::format("  these are estimates: shapes at {}:{} depend on values that were not computed\n",
                                  short_path(job.guess->file), job.guess->line));
  if (job.growth > 0) text += fmt::format("  it grows by {} with each batch\n", format_bytes_of(profile, job.growth));
  if (job.possible > profile.peak + profile.peak / 100)
    text += fmt::format("  were a shuffle to put the longest rows into one batch: {}\n",
                        format_bytes_of(profile, job.possible));
  if (profile.capacity > 0)
    text += fmt::format("  it {} {}: with the allocator's gaps it needs {}\n",
                        !profile.fits ? "does not fit"
                        : job.guess   ? "may fit"
                                      : "fits",
                        format_bytes(profile.capacity), format_bytes_of(profile, job.need));
  return text;
}

std::string format_profile(const MemoryProfile& profile) {
  std::string text = "\n" + printable(describe_peak(profile)) + "\n" + format_parts(profile);
  if (profile.job) text += format_job(profile);
  if (profile.most_rows)
    text += fmt::format("  the largest batch that fits {}: {}{}\n", format_bytes(profile.capacity),
                        counted(*profile.most_rows, "row"),
                        profile.job && profile.trial.has_ranks() ? " on each rank" : "");
  for (const std::string& line : profile.job ? profile.job->advice : std::vector<std::string>())
    text += "  " + line + "\n";
  return profile.neighbours.empty() ? text : text + "  " + profile.neighbours + "\n";
}

nlohmann::ordered_json profile_json(const MemoryProfile& profile) {
  const auto figure = [&](int64_t bytes) {
    return profile.job && profile.job->guess
               ? std::llround(std::stod(fmt::format("{:.2g}", static_cast<double>(bytes))))
               : bytes;
  };
  nlohmann::ordered_json json{{"peak_bytes", figure(profile.peak)},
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
  for (const GpuPeak& one : profile.devices) {
    nlohmann::ordered_json& device =
        json["devices"].emplace_back(nlohmann::ordered_json{{"peak_bytes", figure(one.peak)}});
    for (size_t part = 0; part < MemoryParts::kCount; ++part)
      device[kParts.at(part).second] = figure(one.parts.bytes.at(part));
    if (profile.job) device["reserved_bytes"] = figure(one.reserved);
  }
  if (!profile.job) return json;
  const JobProfile& job = *profile.job;
  json.update({{"reserved_bytes", figure(job.reserved)},
               {"needed_bytes", figure(job.need)},
               {"is_estimate", job.guess.has_value()},
               {"moment", job.moment},
               {"growth_bytes", figure(job.growth)},
               {"worst_shuffle_bytes", figure(std::max(job.possible, profile.peak))},
               {"advice", job.advice},
               {"lines", nlohmann::ordered_json::array()}});
  for (const auto& [where, bytes] : job.lines | std::views::take(kMostLines))
    json["lines"].push_back({{"file", short_path(where.file)}, {"line", where.line}, {"bytes", figure(bytes)}});
  return json;
}

}  // namespace

const char* name_of(MemoryPart part) { return kParts.at(static_cast<size_t>(part)).first; }

std::string format_bytes_of(const MemoryProfile& profile, int64_t bytes) {
  return profile.job && profile.job->guess ? "~" + format_roughly(bytes) : format_bytes(bytes);
}

std::string describe_peak(const MemoryProfile& profile) {
  const Trial& trial = profile.trial;
  const bool is_plain = trial.gpus == 1 || profile.job;
  return fmt::format(
      "{}{}, {}: the peak is {}, {}", is_plain ? "" : to_string(trial.strategy) + " on ", counted(trial.gpus, "GPU"),
      source_of(profile), format_bytes_of(profile, profile.peak),
      profile.job ? profile.job->moment : fmt::format("at batch {} ({})", profile.worst_batch, profile.worst_size));
}

std::string format_memory(const MemoryResult& result) {
  if (result.results.scenarios.empty()) return "";
  const ScenarioResult& scenario = result.results.scenarios.front();
  const std::string scope = scenario.file.script
                                ? fmt::format("{}", fmt::join(scenario.notes, ", and "))
                                : "the largest of " + counted(scenario.coverage.batches_scanned, "batch");
  std::string text = printable(scenario.file.name + ": " + scope) + "\n";
  for (const MemoryProfile& profile : result.profiles) text += format_profile(profile);
  text += fmt::format("\nleft out: the CUDA context, which takes up to {} of a card", format_bytes(kContextBytes));
  if (!scenario.file.script)
    text += fmt::format(
        "; the optimiser's state (Adam: up to {}; SGD with momentum: half of that); and the allocator's gaps (often 5 "
        "to 10%)",
        format_bytes(adam_bytes(result.profiles.front())));
  text += '\n';
  for (const std::string& line : scenario.doubts) text += "could not check: " + printable(line) + "\n";
  for (const std::string& line : scenario.not_checked) text += "not checked: " + printable(line) + "\n";
  for (const Finding& finding : scenario.findings) text += "\n" + format_finding(finding, false);
  return text;
}

std::string format_memory_json(const MemoryResult& result) {
  nlohmann::ordered_json json = nlohmann::ordered_json::parse(format_json(result.results));
  if (!result.profiles.empty()) {
    const MemoryProfile& fullest = *std::ranges::max_element(result.profiles, {}, &MemoryProfile::peak);
    json.update(profile_json(fullest));
    json["left_out"] = {{"adam_state_bytes", fullest.job ? 0 : adam_bytes(fullest)},
                        {"cuda_context_bytes", kContextBytes}};
  }
  for (const MemoryProfile& profile : result.profiles) json["profiles"].push_back(profile_json(profile));
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace dpcheck
