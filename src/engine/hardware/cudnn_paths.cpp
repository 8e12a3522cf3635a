#include "engine/hardware/cudnn_paths.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "engine/hardware/outcomes.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

bool is_cudnn_file(const fs::path& file) {
  const std::string name = file.filename();
  std::error_code ignored;
  return name.starts_with("libcudnn") && name.find(".so") != std::string::npos && fs::is_regular_file(file, ignored);
}

std::set<fs::path> cudnn_files_in(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (is_cudnn_file(entry)) files.insert(entry);
  }
  return files;
}

// Whatever brought them: LD_PRELOAD, or torch's own search.
std::set<fs::path> mapped_cudnn_files() {
  std::set<fs::path> files;
  std::ifstream lines("/proc/self/maps");
  for (std::string line; std::getline(lines, line);) {
    const size_t start = line.find('/');
    if (start != std::string::npos && is_cudnn_file(line.substr(start))) files.insert(line.substr(start));
  }
  return files;
}

std::vector<fs::path> library_path() {
  const char* value = std::getenv("LD_LIBRARY_PATH");
  std::istringstream entries(value != nullptr ? value : "");
  std::vector<fs::path> folders;
  for (std::string entry; std::getline(entries, entry, ':');) folders.emplace_back(entry.empty() ? "." : entry);
  return folders;
}

// As much as the file's name tells, and the library itself if the name leaves a doubt.
std::string version_in_file(const fs::path& file, const std::string& built_with) {
  const std::string name = fs::canonical(file).filename();
  const size_t suffix = name.find(".so.");
  std::string named = suffix == std::string::npos ? "" : name.substr(suffix + 4);
  if (!name.starts_with("libcudnn.") || !built_with.starts_with(named) || named == built_with) return named;
  void* library = dlopen(file.c_str(), RTLD_LAZY);
  void* version = library != nullptr ? dlsym(library, "cudnnGetVersion") : nullptr;
  return version != nullptr ? cudnn_version_text(reinterpret_cast<size_t (*)()>(version)()) : named;
}

struct ForeignCudnn {
  fs::path file;
  bool gets_loaded = false;
};

// One for each folder.
std::map<fs::path, ForeignCudnn> find_foreign_cudnn(const std::set<fs::path>& own) {
  std::map<fs::path, ForeignCudnn> found;
  const auto note = [&](const fs::path& file, bool gets_loaded) {
    if (std::ranges::any_of(own, [&](const fs::path& ours) { return fs::equivalent(ours, file); })) return;
    ForeignCudnn& entry = found[fs::canonical(file).parent_path()];
    if (entry.file.empty() || (gets_loaded && !entry.gets_loaded)) entry = {file, gets_loaded};
  };
  for (const fs::path& file : mapped_cudnn_files()) note(file, true);
  // torch finds libcudnn itself by its own run path, but libcudnn takes its parts from the first folder that has them.
  std::set<fs::path> parts_sought;
  for (const fs::path& file : own) {
    if (file.filename().string().starts_with("libcudnn_")) parts_sought.insert(file.filename());
  }
  for (const fs::path& folder : library_path()) {
    for (const fs::path& file : cudnn_files_in(folder)) note(file, parts_sought.erase(file.filename()) > 0);
  }
  return found;
}

}  // namespace

std::string cudnn_version_text(size_t version) {
  const size_t major_step = version >= 90000 ? 10000 : 1000;
  return fmt::format("{}.{}.{}", version / major_step, version % major_step / 100, version % 100);
}

std::vector<HardwareTest> probe_cudnn_paths(const fs::path& torch_libraries, const std::string& built_with) {
  const HardwareTest test{.name = "library path"};
  if (built_with.empty()) return {ended(test, HardwareTest::Status::skipped, "this torch was built without cuDNN")};
  std::set<fs::path> own = cudnn_files_in(torch_libraries / "../../nvidia/cudnn/lib");
  own.merge(cudnn_files_in(torch_libraries));

  std::vector<HardwareTest> tests;
  for (const auto& [folder, foreign] : find_foreign_cudnn(own)) {
    // A torch that brings no cuDNN is meant to load the system's.
    const bool displaces = foreign.gets_loaded && !own.empty();
    const std::string version = displaces ? "" : version_in_file(foreign.file, built_with);
    const std::string fix =
        fmt::format("take {} out of LD_LIBRARY_PATH and LD_PRELOAD", foreign.file.parent_path().string());
    const std::string file = foreign.file;
    if (displaces) {
      tests.push_back(
          blame_stack(test, fmt::format("{} gets loaded in place of torch's own cuDNN {}", file, built_with), fix));
    } else if (!version.empty() && !(built_with + ".").starts_with(version + ".")) {
      tests.push_back(blame_stack(
          test, fmt::format("{} is cuDNN {}, and torch was built with {}", file, version, built_with), fix));
    } else if (!own.empty()) {
      tests.push_back(
          ended(test, HardwareTest::Status::warning, file + " is not torch's own cuDNN, but does not get loaded"));
    }
  }
  if (tests.empty()) tests.push_back(ended(test, HardwareTest::Status::ok, "no foreign cuDNN"));
  return tests;
}

}  // namespace dpcheck
