#include "supervisor/workers/script_watch.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "os/cpu_time.h"

namespace dpcheck {
namespace {

constexpr double kTimeForLastRank = 120;
constexpr double kIdleRanks = 8;      // every rank waits for another, and none computes
constexpr double kIdleMeeting = 30;   // a late rank may be fetching something
constexpr double kIdleAlone = 120;    // it may be fetching something
constexpr double kLongestCall = 600;  // NCCL keeps a core busy while it waits
constexpr double kRetrying = 30;

}  // namespace

// A script may wait for its server for ever. One that works, with a thread beside it that retries, is left alone.
bool ScriptWatch::keeps_being_refused() {
  const double period = timeout_.value_or(kRetrying);
  const Clock::time_point now = Clock::now();
  if (fence_ == nullptr || std::chrono::duration<double>(now - std::max(sampled_, changed_)).count() < period)
    return false;
  const double used = cpu_seconds_of_tree(getpid()) - cpu_seconds_of(getpid()).value_or(0);
  const double share = (used - std::exchange(sampled_cpu_seconds_, used)) /
                       std::chrono::duration<double>(now - std::exchange(sampled_, now)).count();
  const std::vector<RefusedSend> refused = fence_->refused_sends();
  return !refused.empty() && refused.front().time > monotonic_seconds() - period && std::abs(share) < 0.02;
}

Activity activity_in(const std::filesystem::path& states) {
  Activity activity;
  for (const auto& entry : std::filesystem::directory_iterator(states)) {
    std::string state;
    const std::optional<double> used = cpu_seconds_of(std::stoi(entry.path().filename()));
    if (!used || !std::getline(std::ifstream(entry.path()), state)) continue;
    activity.letters += state.front();
    activity.states += state;
    activity.cpu_seconds += *used;
  }
  // Ranks that have not started yet have written no state.
  if (activity.letters.find('m') != std::string::npos)
    activity.cpu_seconds = cpu_seconds_of_tree(getpid()) - cpu_seconds_of(getpid()).value_or(0);
  return activity;
}

ScriptWatch::State ScriptWatch::look(const Activity& elsewhere) {
  const bool is_late = longest_ && std::chrono::duration<double>(Clock::now() - began_).count() > *longest_;
  if (folder_.empty()) return is_late ? State::stalled : State::running;
  const Activity here = activity_in(folder_);
  const std::string letters = here.letters + elsewhere.letters;
  const std::string states = here.states + elsewhere.states;
  const double cpu_seconds = here.cpu_seconds + elsewhere.cpu_seconds;
  const bool meeting = letters.find('m') != std::string::npos;
  const Clock::time_point now = Clock::now();
  if (std::exchange(last_states_, states) != states) changed_ = computed_ = now;
  if (std::abs(cpu_seconds - last_cpu_seconds_) > 0.5)
    std::tie(last_cpu_seconds_, computed_) = std::pair(cpu_seconds, now);
  const double unchanged = std::chrono::duration<double>(now - changed_).count();
  const double idle = std::chrono::duration<double>(now - computed_).count();

  const auto stopped = std::ranges::count(letters, 's');
  if (stopped > 0)
    return stopped == std::ssize(letters) || idle > kIdleRanks || unchanged > kTimeForLastRank ? State::stopped
                                                                                               : State::running;
  // A fork may wait for a thread that it lacks.
  if (is_late || keeps_being_refused() || (is_fork_ && idle > kIdleRanks)) return State::stalled;
  if (letters.empty() || letters.find('r') != std::string::npos) return State::running;
  const double patience = meeting ? kIdleMeeting : letters.size() > 1 ? kIdleRanks : kIdleAlone;
  const bool stalled = timeout_ ? unchanged > *timeout_ : unchanged > kLongestCall || idle > patience;
  return stalled ? State::stalled : State::running;
}

}  // namespace dpcheck
