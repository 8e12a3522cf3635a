#include "supervisor/report/bundle.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "protocol/request.h"
#include "supervisor/input/codes.h"
#include "supervisor/input/text_file.h"
#include "supervisor/report/terminal.h"
#include "supervisor/report/text.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kBundleFormat = 1;
constexpr const char* kManifest = "bundle.json";
constexpr size_t kMostManifestBytes = size_t{1} << 20U;

std::string folder_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return name.empty() ? "scenario" : name.substr(0, 100);
}

std::string from_bundle(const fs::path& path, const fs::path& folder) {
  return path.lexically_relative(fs::absolute(folder).lexically_normal());
}

Json manifest_of(const ScenarioResult& result, const Finding& finding, const Options& options, const fs::path& folder) {
  Json batches = Json::array();
  for (const BatchRecipe& batch : finding.smallest) {
    batches.push_back(
        {{"index", batch.index}, {"rows", batch.rows}, {"max_length", batch.max_length}, {"derived", batch.derived}});
    if (batch.stride > 1) batches.back()["stride"] = batch.stride;
  }
  const fs::path scenario = fs::absolute(result.file.path).lexically_normal();
  const Trial& trial = finding.trial;
  Json manifest{{"format", kBundleFormat},
                {"code", finding.code},
                {"scenario", scenario.string()},
                {"scenario_from_bundle", from_bundle(scenario, folder)},
                {"model", result.file.script ? finding.model : result.file.source.model},
                {"seed", options.seed},
                {"strategy", to_string(trial.strategy)},
                {"gpus", std::max(trial.gpus, 2)},
                {"devices", to_string(trial.devices == Devices::cpu ? Devices::virtual_gpu : trial.devices)},
                {"gpu_memory", options.gpu_memory},
                {"accept", options.accept},
                {"batches", batches}};
  if (const std::optional<ScriptCall>& call = result.file.script) {
    manifest["script"] = {{"words", call->words},
                          {"folder", call->folder},
                          {"folder_from_bundle", from_bundle(call->folder, folder)},
                          {"gpus", call->gpus},
                          {"processes", call->processes},
                          {"steps", call->steps},
                          {"entry", call->entry},
                          {"one_gpu_words", call->one_gpu_words}};
  }
  return manifest;
}

Json read_manifest(const fs::path& folder) {
  if (fs::is_symlink(folder / kManifest)) throw BadScenario("is a link");
  const std::string text = read_text_file(folder / kManifest, kMostManifestBytes);
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > 8) throw BadScenario("is nested too deeply");
    return true;
  });
}

template <class Integer>
Integer in_range(const Json& number, Integer least, Integer most) {
  if (!number.is_number_integer() || number.get<int64_t>() < least || number.get<int64_t>() > most) {
    throw BadScenario(fmt::format("has {} where a whole number from {} to {} belongs", number.dump(), least, most));
  }
  return number;
}

// A project that was moved, or checked out elsewhere, takes its bundles along.
ScenarioFile find_scenario(const Json& manifest, const fs::path& folder) {
  const fs::path beside = folder / manifest.at("scenario_from_bundle").get<std::string>();
  const std::string saved = manifest.at("scenario");
  if (manifest.contains("script")) {
    const Json& script = manifest.at("script");
    if (script.at("words").empty()) throw BadScenario("has a script without a command");
    const fs::path moved = folder / script.at("folder_from_bundle").get<std::string>();
    const bool has_moved = fs::exists(beside) || !fs::is_directory(script.at("folder").get<std::string>());
    return {.script =
                ScriptCall{script.at("words"),
                           has_moved ? fs::weakly_canonical(moved).string() : script.at("folder").get<std::string>(),
                           in_range(script.at("gpus"), 0, 64), in_range(script.at("processes"), 0, 64),
                           in_range(script.at("steps"), 0, 1'000'000), script.at("entry"),
                           script.value("one_gpu_words", std::vector<std::string>())}};
  }
  if (!fs::is_regular_file(beside) && !fs::is_regular_file(saved)) {
    throw BadScenario(fmt::format(
        "names the scenario {}, which is gone; a bundle holds rows, and the model stays in its scenario", saved));
  }
  return read_scenario(fs::is_regular_file(beside) ? short_path(fs::canonical(beside)) : saved);
}

Bundle interpret(const Json& manifest, const fs::path& folder) {
  if (in_range(manifest.at("format"), 1, 1 << 30) > kBundleFormat) throw BadScenario("was written by a newer dpcheck");
  Bundle bundle{find_scenario(manifest, folder)};
  if (bundle.scenario.source.model.empty()) bundle.scenario.source.model = manifest.at("model");
  Options& options = bundle.options;
  options.seed = in_range<int64_t>(manifest.at("seed"), 0, UINT32_MAX);
  options.strategies = {parse_strategy(manifest.at("strategy"))};
  options.gpus = {in_range(manifest.at("gpus"), 2, 64)};
  options.devices = parse_devices(manifest.at("devices"));
  options.gpu_memory = in_range<int64_t>(manifest.at("gpu_memory"), 0, INT64_MAX);
  options.accept = manifest.at("accept");
  for (const std::string& entry : options.accept) require_code(entry);
  options.shrink = false;
  constexpr int kMost = 1 << 24;
  for (const Json& batch : manifest.at("batches")) {
    BatchRecipe& recipe = options.replayed.emplace_back(BatchRecipe{
        in_range(batch.at("index"), 0, kMost), {}, in_range(batch.at("max_length"), 0, kMost), batch.at("derived")});
    recipe.stride = in_range(batch.value("stride", Json(1)), 1, kMost);
    for (const Json& row : batch.at("rows")) recipe.rows.push_back(in_range(row, 0, kMost));
    options.steps = std::max(options.steps.value_or(1), recipe.index + 1);
  }
  if (options.replayed.empty()) throw BadScenario("has no batches");
  return bundle;
}

}  // namespace

// An earlier bundle of the same scenario is replaced, and nothing else ever is.
fs::path BundleWriter::free_place(const ScenarioResult& result) {
  for (int number = 1;; ++number) {
    fs::path place = folder_ / (folder_name(result.file.name) + (number > 1 ? fmt::format("-{}", number) : ""));
    if (used_.contains(place) || fs::is_symlink(place)) continue;
    try {
      if (fs::exists(place) &&
          read_manifest(place).at("scenario") != fs::absolute(result.file.path).lexically_normal().string())
        continue;
    } catch (const std::exception&) {
      continue;
    }
    used_.insert(place);
    return place;
  }
}

void BundleWriter::save(ScenarioResult& result) {
  for (size_t i = 0; i < result.batches.size(); ++i) {
    Finding& finding = result.findings[i];
    if (!result.batches[i]) continue;
    try {
      const fs::path place = free_place(result);
      const auto write = [&](const char* name, const std::string& content) {
        if (fs::is_symlink(place / name)) fs::remove(place / name);
        write_whole_file(place / name, content);
      };
      write(kManifest,
            manifest_of(result, finding, options_, place).dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
      write("batches.safetensors", read_file(result.batches[i]));
      write("finding.txt", format_finding(finding, false));
      finding.bundle = place;
    } catch (const std::exception& error) {
      result.warnings.push_back(fmt::format("no bundle was saved: {}", error.what()));
    }
  }
}

Bundle read_bundle(const fs::path& folder) {
  const fs::path root = folder.filename() == kManifest ? fs::absolute(folder).parent_path() : folder;
  try {
    return interpret(read_manifest(root), root);
  } catch (const std::exception& error) {
    const bool is_ours = dynamic_cast<const BadScenario*>(&error) != nullptr;
    throw BadScenario(fmt::format("{} {}{}", (root / kManifest).string(), is_ours ? "" : "is damaged: ", error.what()));
  }
}

}  // namespace dpcheck
