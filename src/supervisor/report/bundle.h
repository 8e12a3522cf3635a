// A shrunk failure, saved as a folder of text and safetensors. docs/formats.md describes it.
#pragma once

#include <filesystem>
#include <set>

#include "supervisor/diagnose/result.h"
#include "supervisor/input/options.h"

namespace dpcheck {

class BundleWriter {
 public:
  BundleWriter(std::filesystem::path folder, Options options)
      : folder_(std::move(folder)), options_(std::move(options)) {}

  // Saves each shrunk finding, and notes in it where. One that cannot be saved becomes a warning.
  void save(ScenarioResult& result);

 private:
  std::filesystem::path free_place(const ScenarioResult& result);

  std::filesystem::path folder_;
  Options options_;
  std::set<std::filesystem::path> used_;
};

struct Bundle {
  ScenarioFile scenario;
  Options options;
};

// Throws BadScenario.
Bundle read_bundle(const std::filesystem::path& folder);

}  // namespace dpcheck
