// The roll call of a script's ranks: see Note [Roll call]. They are on one host, so they answer in shared memory,
// which outlives a rank that has ended, and serves groups of any size.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

namespace dpcheck {

class RankBoard {
 public:
  enum class State { running, waiting, ended, failed, stopped };  // stopped by dpcheck
  enum class Answer { agreed, mismatch, other_failed, other_stopped };

  // Other hosts' slots of a board that `is_mirrored` come late, so a deadlock must last before it counts.
  RankBoard(const std::string& file, int rank, int world, bool is_mirrored = false);
  RankBoard(const RankBoard&) = delete;
  RankBoard& operator=(const RankBoard&) = delete;
  ~RankBoard();

  // Waits until all `members` of the group have said what they do next, or never can.
  Answer announce(const std::string& group, int members, const std::string& intent);
  void set_state(State state) { own_.state = state; }

 private:
  static constexpr size_t kMostGroups = 64;

  struct Entry {
    std::atomic<uint64_t> group;
    std::atomic<uint64_t> call;  // its round in the high bits, and its intent's hash in the low ones
  };

  struct Slot {
    std::atomic<State> state;  // first: see supervisor/workers/mirror.h
    std::atomic<uint64_t> waits;
    std::atomic<uint64_t> looks;
    std::array<Entry, kMostGroups> entries;
  };

  using Progress = std::map<const Slot*, std::pair<uint64_t, uint64_t>>;  // waits and looks

  Answer wait_for_members(uint64_t group, int members, uint64_t call);
  bool is_deadlocked(Progress& earlier) const;

  std::span<Slot> slots_;
  Slot& own_;
  bool is_mirrored_;
  std::mutex mutex_;
};

}  // namespace dpcheck
