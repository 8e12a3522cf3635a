#include "supervisor/memory/advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"
#include "supervisor/memory/growth.h"
#include "supervisor/memory/measure.h"

namespace dpcheck {
namespace {

constexpr int kTries = 6;  // each starts the script
constexpr int64_t kMostTimesTheRows = 64;
constexpr int kMostRanksTried = 16;

class Adviser {
 public:
  Adviser(MemoryRunner& runner, ScriptMemory& memory, std::function<void(const std::string&)> progress)
      : runner_(runner), memory_(memory), profile_(memory.profile), progress_(std::move(progress)) {}

  void try_rows() {
    const MarkEntry& worst = *memory_.worst;
    const SizeSearch search{worst.rows, kMostTimesTheRows * worst.rows, profile_.capacity, kTries, 0.02};
    const std::optional<int64_t> rows = largest_size(search, [&](int64_t count) -> Need {
      if (count == worst.rows && profile_.job->growth == 0) return std::optional(profile_.job->need);
      return need_of({.loader = worst.loader, .rows = static_cast<int>(count)}, counted(count, "row"));
    });
    if (!rows)
      return memory_.not_checked.emplace_back("the largest batch, since the script fails with other sizes"), void();
    profile_.most_rows = static_cast<int>(*rows);
  }

  // From the second batch of an update on, the gradients are held too.
  void try_accumulation() {
    const MarkEntry& worst = *memory_.worst;
    int rows = profile_.most_rows.value_or(0);
    for (int tried = 0; tried < kTries / 2 && rows > 0; ++tried, rows = std::min(rows - 1, rows * 3 / 4)) {
      const int batches = (worst.rows + rows - 1) / rows;
      rows = (worst.rows + batches - 1) / batches;
      const std::string what =
          fmt::format("{}, with gradients accumulated over {} batches", counted(rows, "row"), batches);
      if (add_if_it_fits(what, need_of({.loader = worst.loader, .rows = rows, .keeps_gradients = true}, what)))
        return profile_.job->advice.emplace_back(
                   "  that changes the training where rows interact, as in BatchNorm or a contrastive loss"),
               void();
    }
  }

  void try_length() {
    const MarkEntry& worst = *memory_.worst;
    std::map<int64_t, int64_t> needs{{worst.length, profile_.job->need}};
    const std::optional<int64_t> length =
        largest_size({worst.length, worst.length, profile_.capacity, kTries, 0.1}, [&](int64_t cap) -> Need {
          if (needs.contains(cap)) return std::optional(needs[cap]);
          const Need need = need_of({.loader = worst.loader, .rows = worst.rows, .length = static_cast<int>(cap)},
                                    fmt::format("a length of {}", cap));
          if (need) needs[cap] = need->value_or(0);
          return need;
        });
    if (length.value_or(0) == 0) return;
    add_if_it_fits(fmt::format("rows cut to a length of {}{}", *length,
                               memory_.usual_length <= *length ? ", which 99 of 100 batches keep to" : ""),
                   std::optional(needs[*length]));
  }

  void try_gpus() {
    int64_t before = profile_.job->need;
    const Script& script = runner_.script();
    const bool is_counted = profile_.devices.size() > 1 || script.gpus == 1;
    for (int gpus = 2 * script.gpus; is_counted && gpus * script.nodes <= kMostRanksTried; gpus *= 2) {
      const std::string what = counted(int64_t{gpus} * script.nodes, "GPU");
      const Need need = need_of({.loader = -1}, what, gpus);
      if (!need || add_if_it_fits(what, need)) return;
      const bool helps = **need < before - before / 20;
      before = **need;
      if (!helps || 2 * gpus * script.nodes > kMostRanksTried)
        return profile_.job->advice.push_back(
            fmt::format("{} do not fit: the fullest needs {}", what, format_bytes(before)));
    }
  }

 private:
  Need need_of(const MemorySettings& trial, const std::string& what, int gpus = 0) {
    progress_("trying " + what);
    const MemoryRun run = runner_.predict(trial, gpus);
    if (has_failed_early(run)) return std::nullopt;
    return std::optional(
        profile_run(run, profile_.capacity, gpus > 0 ? gpus : runner_.script().gpus).profile.job->need);
  }

  bool add_if_it_fits(const std::string& what, const Need& need) {
    const bool fits = need && need->value_or(INT64_MAX) <= profile_.capacity;
    if (!fits) return false;
    profile_.job->advice.push_back(fmt::format("it fits with {}: {}", what, format_bytes(**need)));
    if (memory_.finding && !std::exchange(memory_.finding->confirmed, true))
      memory_.finding->fix = profile_.job->advice.back();
    return true;
  }

  MemoryRunner& runner_;
  ScriptMemory& memory_;
  MemoryProfile& profile_;
  std::function<void(const std::string&)> progress_;
};

}  // namespace

void advise(MemoryRunner& runner, ScriptMemory& memory, const std::function<void(const std::string&)>& progress) {
  MemoryProfile& profile = memory.profile;
  if (profile.capacity == 0 || profile.job->guess || (memory.finding && memory.finding->code == kMemoryGrowth.name()))
    return;
  if (memory.finding) memory.finding->confirmed = false;  // until something fits
  Adviser adviser(runner, memory, progress);
  const bool has_rows = memory.worst && memory.worst->rows > 0;
  try {
    if (has_rows) adviser.try_rows();
    if (!memory.finding) return;
    if (has_rows) adviser.try_accumulation();
    if (has_rows && memory.worst->length > 1) adviser.try_length();
    adviser.try_gpus();
  } catch (const CannotCheck& error) {
    memory.not_checked.push_back("what else would fit, since " + first_line(error.what()));
  }
}

}  // namespace dpcheck
