#include "supervisor/workers/snapshots.h"

#include <algorithm>

#include "os/host.h"

namespace dpcheck {
namespace {

constexpr size_t kMostSnapshots = 6;
constexpr int kShareOfMemory = 4;  // one part in that many, for those that are not in use

constexpr std::chrono::seconds kTimeForOtherRanks{1};  // they may be waiting for the one that has come

// The engine would carry these out in a set-up too, without asking Python.
constexpr std::array kRepairsOfFailures{repair::kMoveStrays, repair::kLengthsToCpu, repair::kCastDtypes,
                                        repair::kSkipCollective};

auto outline_of(const ScriptStart& start) {
  const auto& [script, trial, settings] = start;
  return std::tuple(script.devices, script.command, script.processes, script.gpus, script.shares_folders,
                    script.gpu_memory, settings.reference_ranks, trial.precision, trial.has(Probe::watch),
                    trial.traits().shards_weights);
}

bool serves(const Snapshots::Snapshot& snapshot, const ScriptStart& start) {
  const Trial& own = snapshot.start.trial;
  const Trial& wanted = start.trial;
  const auto agrees = [&](const SnapshotEntry& rank) {
    return agree_on(snapshot.start.settings, start.settings, rank.settings_read) &&
           std::ranges::all_of(rank.repairs_read,
                               [&](const std::string& name) { return own.all({name}) == wanted.all({name}); });
  };
  const auto is_kept = [&](RepairKind kind) { return std::ranges::includes(wanted.all(kind), own.all(kind)); };
  // A control must not share the set-up of the run that it repeats.
  return outline_of(snapshot.start) == outline_of(start) &&
         (wanted.reseed == own.reseed || (wanted.reseed == 0 && wanted.has(Probe::provenance))) &&
         (own.has(Probe::provenance) || !wanted.has(Probe::provenance)) &&
         std::ranges::all_of(kRepairsOfFailures, is_kept) && std::ranges::all_of(snapshot.ranks, agrees);
}

// Every member of every group has a snapshot, after the same number of collectives.
bool fit_together(const std::vector<SnapshotEntry>& ranks) {
  std::multiset<std::pair<std::string, int>> groups;
  for (const SnapshotEntry& rank : ranks) groups.insert(rank.groups.begin(), rank.groups.end());
  return std::ranges::all_of(groups,
                             [&](const auto& group) { return std::cmp_equal(groups.count(group), group.second); });
}

}  // namespace

// Its processes end when their sockets go.
Snapshots::Snapshot::~Snapshot() {
  std::error_code ignored;
  std::filesystem::remove_all(start.settings.snapshots, ignored);
}

Snapshots::Snapshot* Snapshots::find(const ScriptStart& start) {
  kept_.remove_if([](const Snapshot& one) { return !one.is_whole; });
  const auto found = std::ranges::find_if(kept_, [&](const Snapshot& one) { return serves(one, start); });
  Snapshot* chosen = found == kept_.end() ? nullptr : &*found;
  if (chosen != nullptr) kept_.splice(kept_.begin(), kept_, found);
  int64_t room = usable_memory() / kShareOfMemory;
  size_t count = 0;
  kept_.remove_if([&](const Snapshot& one) {
    if (&one == chosen) return false;
    for (const SnapshotEntry& rank : one.ranks) room -= rank.bytes;
    return room < 0 || ++count >= kMostSnapshots;
  });
  return chosen;
}

void Snapshots::look(const ScriptStart& start, const Fence& fence) {
  namespace fs = std::filesystem;
  std::vector<fs::path> waiting(fs::directory_iterator(start.settings.snapshots), {});
  std::erase_if(waiting, [](const fs::path& file) { return file.extension() != ".waits"; });
  const int ranks = start.settings.reference_ranks > 0 ? start.settings.reference_ranks : start.settings.ranks;
  if (waiting.empty() || (std::ssize(waiting) < ranks &&
                          fs::file_time_type::clock::now() - fs::last_write_time(waiting[0]) < kTimeForOtherRanks))
    return;
  listing_ = fence.list_files();
  for (const fs::path& file : waiting) fs::remove(file);
}

void Snapshots::adopt(const ScriptStart& start, const TrialRun& run, const Fence& fence) {
  Snapshot& snapshot = kept_.emplace_front();
  snapshot.start = start;
  for (const RankJournal& journal : *run.journals)
    std::ranges::copy(journal.snapshots, std::back_inserter(snapshot.ranks));
  if (is_on_ && !snapshot.ranks.empty() && snapshot.ranks.size() == run.journals->size() &&
      fit_together(snapshot.ranks))
    snapshot.files = fence.files_as(std::move(listing_));
  if (!snapshot.files || !snapshot.files->set_aside()) return kept_.pop_front();
  snapshot.first_updates = run.journals->front().all_updates();
}

void Snapshots::note_start(const TrialRun& run) {
  if (!run.failure) return;
  failures_.emplace(run.failure->kind, run.failure->where);
  // The failure may lie in a launcher or a parent process, which forks lack. Every repair would then seem to help.
  if (std::ranges::none_of(run.ranks, [](const Observation& rank) { return rank.failure.has_value(); })) turn_off();
}

bool Snapshots::trusts(Snapshot& snapshot, const TrialRun& run) const {
  if (const std::optional<Failure>& failure = run.failure) {
    const bool has_come_further =
        failure->kind == Failure::Kind::exception && failure->step >= 0 && failure->step < snapshot.updates;
    return has_come_further || failures_.contains({failure->kind, failure->where});
  }
  if (run.journals->size() != snapshot.ranks.size()) return false;
  const auto updates = static_cast<int>(run.journals->front().updates.size());
  snapshot.updates = std::max(snapshot.updates, updates);
  // A loop that reads from a pipe ends at once there.
  return !run.journals->front().ended_by_itself() || run.journals->front().all_updates() >= snapshot.first_updates;
}

}  // namespace dpcheck
