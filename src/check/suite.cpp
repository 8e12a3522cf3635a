#include "check/suite.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "check/scenario_check.h"
#include "cluster/interrupt.h"
#include "trial/host.h"

namespace dpcheck {
namespace {

// Scenarios that share a real GPU would take each other's memory, and blame the model for it.
int count_jobs(const Suite& suite, bool real_gpus) {
  constexpr int64_t kBytesForEach = int64_t{6} << 30U;
  if (suite.jobs > 0) return suite.jobs;
  if (real_gpus || suite.stop_at_failure) return 1;
  const int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
  return static_cast<int>(
      std::max<int64_t>(1, std::min<int64_t>({usable_cores(), memory / kBytesForEach, std::ssize(suite.scenarios)})));
}

// Every kept record is an open file.
void raise_file_limit() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &files);
}

class Checker {
 public:
  Checker(const Suite& suite, Cluster& cluster, const Listener& listener, Results& results)
      : suite_(suite), cluster_(cluster), listener_(listener), results_(results) {}

  void work() {
    Crews crews;
    try {
      for (size_t index = next_++; index < suite_.scenarios.size() && !stopped_ && cluster_.broken().empty();
           index = next_++) {
        std::vector<ScenarioResult> checked{check(suite_.scenarios[index], crews)};
        for (const std::string& model : std::vector(checked.front().other_models)) {
          ScenarioFile sibling = suite_.scenarios[index];
          sibling.name = sibling.source.model = model;
          checked.push_back(check(sibling, crews));
        }
        const std::scoped_lock lock(mutex_);
        done_[index] = std::move(checked);
        while (done_.contains(handed_over_)) hand_over(handed_over_++);
      }
    } catch (const Interrupted&) {
      stopped_ = true;
    }
  }

  // After an interrupt, later scenarios may be done while an earlier one is not.
  void finish() {
    results_.not_run = static_cast<int>(suite_.scenarios.size() - handed_over_ - done_.size());
    while (!done_.empty()) hand_over(done_.begin()->first);
  }

 private:
  ScenarioResult check(const ScenarioFile& file, Crews& crews) {
    return check_scenario(file, suite_.options, cluster_, crews, static_cast<int>(results_.gpus.size()),
                          [&](const std::string& doing) {
                            const std::scoped_lock lock(mutex_);
                            listener_.progress(file, doing);
                          });
  }

  void hand_over(size_t index) {
    const auto node = done_.extract(index);
    for (ScenarioResult& result : node.mapped()) {
      listener_.finished(result);
      result.batches.clear();
      if (suite_.stop_at_failure && result.status() != 0) stopped_ = true;
      results_.scenarios.push_back(std::move(result));
    }
  }

  const Suite& suite_;
  Cluster& cluster_;
  const Listener& listener_;
  Results& results_;
  std::mutex mutex_;
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> stopped_ = false;
  std::map<size_t, std::vector<ScenarioResult>> done_;
  size_t handed_over_ = 0;
};

}  // namespace

void check_suite(const Suite& suite, Cluster& cluster, const Listener& listener, Results& results) {
  raise_file_limit();
  for (const ScenarioFile& file : suite.scenarios) {
    if (file.error.empty()) cluster.prepare(runtime_for(file.source, true));
  }
  if (suite.options.devices != Devices::virtual_gpu) results.gpus = find_gpus(cluster);
  // Fails at once, and once, if the GPUs that were asked for are not there.
  placements_for(Strategy::ddp, suite.options, cluster, static_cast<int>(results.gpus.size()));

  Checker checker(suite, cluster, listener, results);
  std::vector<std::future<void>> jobs(count_jobs(suite, !results.gpus.empty()));
  for (std::future<void>& job : jobs) job = std::async(std::launch::async, [&] { checker.work(); });
  for (std::future<void>& job : jobs) job.wait();
  checker.finish();
  for (std::future<void>& job : jobs) job.get();
  if (const std::string cause = cluster.broken(); !cause.empty()) throw CannotCheck(cause);
}

}  // namespace dpcheck
