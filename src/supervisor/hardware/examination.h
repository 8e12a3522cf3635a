// One round of the doctor: which worker is asked what, and what a fault takes out of the later steps.
#pragma once

#include "supervisor/hardware/doctor.h"
#include "supervisor/workers/worker_pool.h"

namespace dpcheck {

// Upper limits, for each step.
struct Effort {
  double seconds;
  int64_t gpu_bytes;
  int64_t host_bytes;
};

inline constexpr int64_t kMebibyte = 1 << 20;
inline constexpr Effort kFullEffort{4, INT64_MAX, 1024 * kMebibyte};
inline constexpr Effort kQuickEffort{1, 2048 * kMebibyte, 0};
inline constexpr Effort kVirtualEffort{10, kMebibyte, 4 * kMebibyte};

class Examination {
 public:
  Examination(Cluster& cluster, const DoctorOptions& options, Effort effort);

  void examine_stack();
  void choose_gpus();  // throws CannotCheck if there are fewer than were asked for
  void choose_gpu(int device);
  void choose_ranks(int world);  // where a trial has them
  void examine_gpus();
  void examine_hosts();
  void examine_peer_copies();
  void examine_collectives();

  const std::vector<Check>& checks() const { return checks_; }
  bool has_failed() const;

 private:
  // A worker and its GPU. Only with shared GPUs do two have the same one.
  struct Place {
    int worker;
    std::string host;
    int device;
  };
  using Placements = std::map<int, RankPlacement>;  // by worker
  using Answers = std::map<int, std::vector<HardwareTest>>;

  // A worker that is lost becomes a check named `name`, and the others are asked again unless they depend on it.
  Answers ask(Examine::Part part, const std::string& name, Placements placements);
  void note(const Answers& answers);
  void skip(const std::string& name, const std::string& host, const std::string& reason);

  // The first worker of each host, with that host's GPUs that are still trusted.
  Placements host_placements() const;
  bool see_own_cards(const Answers& answers) const;
  int count_cards(const std::string& host) const;
  bool is_blamed(const std::string& host, int device) const;
  void drop_blamed_gpus();

  Cluster& cluster_;
  DoctorOptions options_;
  Devices devices_;
  Effort effort_;
  std::optional<WorkerPool> pool_;
  std::vector<Place> places_;
  int most_gpus_ = 1;
  std::vector<Check> checks_;
};

}  // namespace dpcheck
