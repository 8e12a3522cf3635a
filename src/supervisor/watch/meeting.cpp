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

// An earlier job's status may lie there until its rank has started.
bool Meeting::must_end() const {
  std::error_code ignored;
  const auto began = fs::last_write_time(own_folder() / "settings.json", ignored);
  for (const fs::path& rank : fs::directory_iterator(folder_, ignored)) {
    int status = 0;
    if (std::ifstream(rank / "status") >> status && status > 0 && fs::last_write_time(rank / "status", ignored) > began)
      return true;
  }
  return false;
}

void Meeting::wait_for_others() const {
  constexpr double kSecondsForRanks = 45;
  constexpr double kSecondsForJudge = 1800;
  const double deadline = monotonic_seconds() + (judges() ? kSecondsForRanks : kSecondsForJudge);
  const auto waits = [&] {
    std::error_code ignored;
    return judges() ? std::ranges::count(statuses_in(folder_), -1) > 0
                    : must_end() && fs::exists(folder_ / "0", ignored);
  };
  while (waits() && !Job::was_signalled() && monotonic_seconds() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

}  // namespace dpcheck
