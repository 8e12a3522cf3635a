#include "supervisor/workers/snapshots.h"

#include <algorithm>

#include "os/host.h"

namespace dpcheck {
namespace {

constexpr size_t kMostSnapshots = 6;
constexpr int kShareOfMemory = 4;  // one part in that many, for those that are not in use

// The engine would carry these out in a set-up too, without asking Python.
constexpr std::array kRepairsOfFailures{repair::kMoveStrays, repair::kLengthsToCpu, repair::kCastDtypes,
                                        repair::kSkipCollective};

auto outline_of(const ScriptStart& start) {
  const auto& [script, trial, settings] = start;
  return std::tuple(script.devices, script.command, script.processes, script.gpus, script.gpu_memory,
                    settings.reference_ranks, trial.precision, trial.has(Probe::watch), trial.traits().shards_weights);
}

bool serves(const Snapshots::Snapshot& snapshot, const ScriptStart& start) {
  const Trial& own = snapshot.start.trial;
  const Trial& wanted = start.trial;
  const auto agrees = [&](const SnapshotNote& rank) {
    return agree_on(snapshot.start.settings, start.settings, rank.settings_read) &&
           std::ranges::all_of(rank.repairs_read,
                               [&](const std::string& name) { return own.all({name}) == wanted.all({name}); });
  };
  const auto is_kept = [&](RepairKind kind) { return std::ranges::includes(wanted.all(kind), own.all(kind)); };
  // A control must not share the set-up of the run that it repeats.
  return outline_of(snapshot.start) == outline_of(start) && (wanted.reseed == 0 || wanted.reseed == own.reseed) &&
         (own.has(Probe::provenance) || !wanted.has(Probe::provenance)) &&
         std::ranges::all_of(kRepairsOfFailures, is_kept) && std::ranges::all_of(snapshot.ranks, agrees);
}

// Every member of every group has a snapshot, after the same number of collectives.
bool fit_together(const std::vector<SnapshotNote>& ranks) {
  std::multiset<std::pair<std::string, int>> groups;
  for (const SnapshotNote& rank : ranks) groups.insert(rank.groups.begin(), rank.groups.end());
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
    for (const SnapshotNote& rank : one.ranks) room -= rank.bytes;
    return room < 0 || ++count >= kMostSnapshots;
  });
  return chosen;
}

void Snapshots::look(const ScriptStart& start, const Fence& fence) {
  for (const auto& file :
       std::vector<std::filesystem::path>(std::filesystem::directory_iterator(start.settings.snapshots), {})) {
    if (file.extension() != ".waits") continue;
    listing_ = fence.list_files();
    std::filesystem::remove(file);
  }
}

void Snapshots::adopt(const ScriptStart& start, const TrialRun& run, const Fence& fence) {
  Snapshot& snapshot = kept_.emplace_front();
  snapshot.start = start;
  for (const RankNotes& notes : *run.notes) std::ranges::copy(notes.snapshots, std::back_inserter(snapshot.ranks));
  if (!snapshot.ranks.empty() && snapshot.ranks.size() == run.notes->size() && fit_together(snapshot.ranks))
    snapshot.files = fence.files_as(std::move(listing_));
  if (!snapshot.files || !snapshot.files->set_aside()) kept_.pop_front();
}

void Snapshots::note_failure_of_start(const std::optional<Failure>& failure) {
  if (failure) failures_.emplace(failure->kind, failure->where);
}

bool Snapshots::trusts(Snapshot& snapshot, const TrialRun& run) const {
  if (run.failure) {
    const bool has_come_further = run.failure->kind == Failure::Kind::exception && run.failure->step < snapshot.updates;
    return (has_come_further && snapshot.updates > 0) || failures_.contains({run.failure->kind, run.failure->where});
  }
  if (run.notes->size() != snapshot.ranks.size()) return false;
  snapshot.updates = std::max(snapshot.updates, static_cast<int>(run.notes->front().updates.size()));
  return true;
}

}  // namespace dpcheck
