#include "engine/script/rank_board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "os/descriptor.h"

namespace dpcheck {
namespace {

constexpr unsigned kIntentBits = 40;
constexpr std::chrono::seconds kLongestDelay{5};

// A new file reads as zeros, which is a rank that runs and has said nothing.
void* map_board(const std::string& path, size_t bytes) {
  const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) throw_system_error("making " + path);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) throw_system_error("mapping " + path);
  return memory;
}

}  // namespace

RankBoard::RankBoard(const std::string& file, int rank, int world, bool is_mirrored)
    : slots_(static_cast<Slot*>(map_board(file, sizeof(Slot) * world)), world),
      own_(slots_[rank]),
      is_mirrored_(is_mirrored) {}

RankBoard::~RankBoard() { munmap(slots_.data(), slots_.size_bytes()); }

RankBoard::Answer RankBoard::announce(const std::string& group, int members, const std::string& intent) {
  const std::scoped_lock lock(mutex_);
  const uint64_t key = std::hash<std::string>()(group) | 1U;
  auto* entry =
      std::ranges::find_if(own_.entries, [&](const Entry& one) { return one.group == key || one.group == 0; });
  if (entry == own_.entries.end()) return Answer::agreed;  // only the deadline guards further groups
  entry->group = key;
  entry->call =
      ((entry->call >> kIntentBits) + 1) << kIntentBits | std::hash<std::string>()(intent) >> (64 - kIntentBits);
  ++own_.waits;
  own_.state = State::waiting;
  const Answer answer = wait_for_members(key, members, entry->call);
  own_.state = State::running;
  return answer;
}

RankBoard::Answer RankBoard::wait_for_members(uint64_t group, int members, uint64_t call) {
  Progress earlier;
  auto last_alive = std::chrono::steady_clock::now();
  for (int pause = 20;; pause = std::min(2 * pause, 2000)) {
    // States come first: a rank that has made this call and then ended must count as arrived.
    const auto any_is = [&](State state) {
      return std::ranges::any_of(slots_, [&](const Slot& slot) { return slot.state == state; });
    };
    const bool failed = any_is(State::failed);
    const bool stopped = any_is(State::stopped);
    const bool deadlocked = is_deadlocked(earlier);
    int arrived = 0;
    for (const Slot& slot : slots_) {
      const auto* entry = std::ranges::find_if(slot.entries, [&](const Entry& one) { return one.group == group; });
      const uint64_t theirs = entry == slot.entries.end() ? 0 : entry->call.load();
      if (theirs >> kIntentBits == call >> kIntentBits && theirs != call) return Answer::mismatch;
      arrived += theirs >> kIntentBits >= call >> kIntentBits ? 1 : 0;
    }
    if (arrived >= members) return Answer::agreed;
    if (failed || stopped) return failed ? Answer::other_failed : Answer::other_stopped;
    const auto now = std::chrono::steady_clock::now();
    if (!deadlocked) last_alive = now;
    if (deadlocked && (!is_mirrored_ || now - last_alive > kLongestDelay)) return Answer::mismatch;
    ++own_.looks;
    std::this_thread::sleep_for(std::chrono::microseconds(pause));
  }
}

// True if every rank has ended, or has read the whole board without a match since all were first seen waiting.
bool RankBoard::is_deadlocked(Progress& earlier) const {
  Progress now;
  for (const Slot& slot : slots_) {
    const State state = slot.state;
    if (state == State::waiting) now[&slot] = {slot.waits, slot.looks};
    if (state != State::waiting && state != State::ended) {
      earlier.clear();
      return false;
    }
  }
  const auto same_wait = [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.first == other.second.first;
  };
  if (!std::ranges::equal(now, earlier, same_wait)) earlier = now;
  return std::ranges::all_of(now, [&](const auto& one) { return one.second.second >= earlier[one.first].second + 2; });
}

}  // namespace dpcheck
