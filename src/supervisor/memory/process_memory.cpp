#include "supervisor/memory/process_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "supervisor/input/journal.h"

namespace dpcheck {
namespace journal {
namespace {

#include "memory_conversions.inc"

}  // namespace
}  // namespace journal

namespace {

namespace fs = std::filesystem;

std::vector<MemoryEvent> read_history(const fs::path& file) {
  std::vector<MemoryEvent> events(fs::exists(file) ? fs::file_size(file) / sizeof(MemoryEvent) : 0);
  std::ifstream(file, std::ios::binary)
      .read(reinterpret_cast<char*>(events.data()), static_cast<std::streamsize>(events.size() * sizeof(MemoryEvent)));
  constexpr int64_t kMostBytes = int64_t{1} << 42U;
  const auto is_sound = [](const MemoryEvent& event) {
    return event.kind != MemoryEvent::Kind::allocate || (event.bytes > 0 && event.bytes < kMostBytes);
  };
  if (!std::ranges::all_of(events, is_sound))
    throw CannotCheck("the script asks for 4 TiB at once, or its history is damaged");
  return events;
}

}  // namespace

void write_settings(const fs::path& folder, const MemorySettings& settings) {
  journal::write_settings(folder, journal::json_of(settings));
}

MemoryRun read_memory_run(const fs::path& folder, int status) {
  MemoryRun run{.has_ended = status == 0};
  for (fs::path file : std::set<fs::path>(fs::directory_iterator(folder), {})) {
    if (file.extension() != ".jsonl") continue;
    ProcessMemory process;
    journal::read_lines(file, [&](const nlohmann::json& line) { journal::add_entry(line, process); });
    for (const OutcomeEntry& outcome : process.outcomes) {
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
  if (!run.failure && status != 0)
    run.failure = OutcomeEntry{.message = fmt::format("it ended with status {}", status)};
  return run;
}

bool has_failed_early(const MemoryRun& run) {
  const auto has_trained = [](const ProcessMemory& process) {
    return std::ranges::any_of(process.marks, [](const MarkEntry& mark) {
      return mark.update > 1 && (mark.loader >= 0 ? mark.moment == Moment::end : mark.moment == Moment::repeat);
    });
  };
  return run.failure && std::ranges::none_of(run.processes, has_trained);
}

}  // namespace dpcheck
