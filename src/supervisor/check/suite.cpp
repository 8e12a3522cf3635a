#include "supervisor/check/suite.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "os/host.h"
#include "supervisor/check/scenario_check.h"
#include "supervisor/check/scenario_patch.h"
#include "supervisor/memory/out_of_memory.h"
#include "supervisor/workers/gpu_setup.h"
#include "supervisor/workers/interrupt.h"

namespace dpcheck {
namespace {

constexpr int64_t kHostBytesForEach = int64_t{6} << 30U;
constexpr int64_t kCardBytesForEachWorker = int64_t{3} << 30U;  // CUDA's context, and a small model

int count_jobs(const Suite& suite, const std::vector<Gpu>& gpus, int most_gpus) {
  if (std::ranges::any_of(gpus, &Gpu::exclusive)) return 1;
  if (suite.jobs > 0) return suite.jobs;
  if (suite.stop_at_failure || (!gpus.empty() && suite.options.soak_seconds > 0)) return 1;
  int64_t jobs = std::min<int64_t>({usable_cores(), usable_memory() / kHostBytesForEach, std::ssize(suite.scenarios)});
  for (const Gpu& gpu : gpus) {
    const int workers_on_it = 1 + (most_gpus + static_cast<int>(gpus.size()) - 1) / static_cast<int>(gpus.size());
    jobs = std::min({jobs, gpu.memory_bytes / kCardBytesForEachWorker / workers_on_it, int64_t{usable_cores() / 2}});
  }
  return static_cast<int>(std::max<int64_t>(1, jobs));
}

// A scenario must not be blamed for what its neighbours took, and a real GPU that is full fails in many ways.
bool wants_rerun_alone(const ScenarioResult& result, bool real_gpus) {
  const bool unsure = !result.doubts.empty() || !std::ranges::all_of(result.findings, &Finding::confirmed);
  return result.ran_short || (real_gpus && unsure && !result.unreadable);
}

// What failed beside the others and passes alone may have lacked memory, or may fail only now and then.
void recall_faults(const std::vector<ScenarioResult>& first, std::vector<ScenarioResult>& alone) {
  for (size_t i = 0; i < std::min(first.size(), alone.size()); ++i) {
    for (const Finding& finding : first[i].findings) {
      if (finding.accepted || finding.code == kOutOfMemory.name() || alone[i].verdict() != Verdict::consistent)
        continue;
      alone[i].doubts.push_back(
          fmt::format("it passes alone, but beside other scenarios it had `{}`: {}; use -j 1 if they lacked memory, "
                      "and --soak if not",
                      finding.code, finding.message));
    }
  }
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
      : suite_(suite), cluster_(cluster), listener_(listener), results_(results), patcher_(suite.options, cluster) {}

  void work(bool beside_others) {
    WorkerPools pools;
    ++cluster_.scenarios_at_work;
    for (size_t index = next_++; index < suite_.scenarios.size(); index = next_++)
      check_file(index, pools, beside_others);
    --cluster_.scenarios_at_work;
  }

  void rerun_alone() {
    WorkerPools pools;
    for (const auto& [index, first_results] : put_off_) check_file(index, pools, false);
  }

  // After an interrupt, later scenarios may be done while an earlier one is not.
  void finish() {
    for (auto& [index, first_results] : put_off_) {
      if (index >= handed_over_) done_.try_emplace(index, std::move(first_results));
    }
    results_.not_run = static_cast<int>(suite_.scenarios.size() - handed_over_ - done_.size());
    while (!done_.empty()) hand_over(done_.begin()->first);
  }

 private:
  void check_file(size_t index, WorkerPools& pools, bool beside_others) {
    if (stopped_ || interrupted() || !cluster_.broken().empty()) return;
    try {
      std::vector<ScenarioResult> checked{check(suite_.scenarios[index], pools)};
      for (const std::string& model : std::vector(checked.front().other_models)) {
        ScenarioFile sibling = suite_.scenarios[index];
        sibling.name = sibling.source.model = model;
        checked.push_back(check(sibling, pools));
      }
      const auto is_in_doubt = [&](const ScenarioResult& one) {
        return wants_rerun_alone(one, !results_.gpus.empty());
      };
      const std::scoped_lock lock(mutex_);
      if (beside_others && std::ranges::any_of(checked, is_in_doubt)) {
        put_off_[index] = std::move(checked);
        return;
      }
      if (put_off_.contains(index) && !results_.gpus.empty()) recall_faults(put_off_[index], checked);
      done_[index] = std::move(checked);
      while (done_.contains(handed_over_)) hand_over(handed_over_++);
    } catch (const Interrupted&) {
      stopped_ = true;
    }
  }

  ScenarioResult check(const ScenarioFile& file, WorkerPools& pools) {
    const Progress progress = [&](const std::string& doing) {
      const std::scoped_lock lock(mutex_);
      listener_.progress(file, doing);
    };
    const int gpus_present = static_cast<int>(results_.gpus.size());
    ScenarioResult result = check_scenario(file, suite_.options, cluster_, pools, gpus_present, progress);
    patcher_.patch(gpus_present, progress, result);
    return result;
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
  ScenarioPatcher patcher_;
  std::mutex mutex_;
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> stopped_ = false;
  std::map<size_t, std::vector<ScenarioResult>> done_;
  std::map<size_t, std::vector<ScenarioResult>> put_off_;  // to be rerun alone
  size_t handed_over_ = 0;
};

}  // namespace

void check_suite(const Suite& suite, Cluster& cluster, const Listener& listener, Results& results) {
  raise_file_limit();
  const auto prepare = [&](bool virtual_gpus) {
    for (const ScenarioFile& file : suite.scenarios) {
      if (file.error.empty()) cluster.prepare(runtime_for(file.source, virtual_gpus));
    }
  };
  prepare(true);
  if (is_real(suite.options.devices.value_or(Devices::cpu))) prepare(false);
  if (suite.options.devices != Devices::virtual_gpu)
    results.gpus = find_gpus(cluster, gpus_wanted(suite.options, cluster));
  // Fails at once, and once, if the GPUs that were asked for are not there.
  const std::vector<GpuSetup> setups = setups_for_ranks(suite.options, cluster, static_cast<int>(results.gpus.size()));
  if (std::ranges::any_of(setups, is_real, &GpuSetup::devices)) prepare(false);

  Checker checker(suite, cluster, listener, results);
  std::vector<std::future<void>> jobs(
      count_jobs(suite, results.gpus, std::ranges::max(setups, {}, &GpuSetup::gpus).gpus));
  const bool several = jobs.size() > 1 && suite.scenarios.size() > 1 && !suite.stop_at_failure;
  for (std::future<void>& job : jobs) job = std::async(std::launch::async, [&] { checker.work(several); });
  for (std::future<void>& job : jobs) job.wait();
  checker.rerun_alone();
  checker.finish();
  for (std::future<void>& job : jobs) job.get();
  if (const std::string cause = cluster.broken(); !cause.empty()) throw CannotCheck(cause);
}

}  // namespace dpcheck
