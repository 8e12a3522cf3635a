#include "supervisor/watch/meeting.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <thread>

#include "os/fence/refusal.h"
#include "supervisor/watch/job.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

size_t key_of_job() {
  std::string key;
  for (const char* name : {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "PMIX_NAMESPACE",
                           "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"}) {
    const char* value = std::getenv(name);
    key += fmt::format("{} ", value != nullptr ? value : "");
  }
  return std::hash<std::string>()(key);
}

// By the folders of the ranks, their statuses, or -1 while they run.
std::vector<int> statuses_in(const fs::path& folder) {
  std::vector<int> statuses;
  std::error_code is_gone;
  for (const fs::path& rank : fs::directory_iterator(folder, is_gone)) {
    if (!(std::ifstream(rank / "status") >> statuses.emplace_back())) statuses.back() = -1;
  }
  return statuses;
}

}  // namespace

Meeting::Meeting(const Launcher& launcher, const fs::path& out) : rank_(launcher.rank), world_(launcher.world) {
  folder_ = world_ > 1 ? fs::absolute(out) / fmt::format(".watch-{:x}", key_of_job()) : private_.emplace().path();
  fs::remove_all(own_folder());  // of an earlier job that was killed
  fs::create_directories(own_folder());
  fs::permissions(folder_, fs::perms::owner_all);
}

Meeting::~Meeting() {
  std::error_code ignored;
  if (private_ || !judges()) return;
  fs::remove_all(folder_, ignored);
  fs::remove(folder_.parent_path(), ignored);  // if it is empty
}

fs::path Meeting::own_folder() const { return folder_ / std::to_string(rank_); }

void Meeting::leave(int status) const { std::ofstream(own_folder() / "status") << status << '\n'; }

int Meeting::failure() const {
  const std::vector<int> statuses = statuses_in(folder_);
  const auto failed = std::ranges::find_if(statuses, [](int status) { return status > 0 && status != 128 + SIGTERM; });
  return failed != statuses.end() ? *failed : 0;
}

void Meeting::end_all() const { std::ofstream(own_folder() / "end"); }

// An earlier job's stop file may still lie there until rank 0 has started.
bool Meeting::must_end() const {
  std::error_code ignored;
  return world_ > 1 && fs::last_write_time(folder_ / "0" / "end", ignored) >
                           fs::last_write_time(own_folder() / "settings.json", ignored);
}

void Meeting::wait_for_others() const {
  constexpr double kSecondsForRanks = 45;
  constexpr double kSecondsForJudge = 1800;
  constexpr double kSecondsForWord = 3;
  const double began = monotonic_seconds();
  const double deadline = began + (judges() ? kSecondsForRanks : kSecondsForJudge);
  const auto waits = [&] {
    std::error_code ignored;
    return judges() ? std::ranges::count(statuses_in(folder_), -1) > 0
                    : (must_end() || (failure() != 0 && monotonic_seconds() < began + kSecondsForWord)) &&
                          fs::exists(folder_ / "0", ignored);
  };
  while (waits() && !Job::was_signalled() && monotonic_seconds() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

}  // namespace dpcheck
