// --soak: trials that have passed are repeated with new weights, and with their shards on other GPUs.
#pragma once

#include "supervisor/diagnose/experiment.h"
#include "supervisor/hardware/vote.h"

namespace dpcheck {

// Ends a scenario's check, since no result of this machine's can be trusted.
struct MachineFault : std::exception {
  explicit MachineFault(Finding found) : finding(std::move(found)) {}
  Finding finding;
};

struct PassedTrial {
  Trial trial;
  Against against = Against::whole;
};

class Soak {
 public:
  // `widest` has the most GPUs of each kind that the scenario runs on. See Note [Votes] for what begins here.
  Soak(Judge& judge, std::map<Devices, int> widest, double seconds, std::function<void(const std::string&)> progress);

  // To be asked before a failure is put down to the model. Throws MachineFault.
  void clear_machine(const Trial& trial, const Outcome& outcome);

  // Returns the first failure that is the model's. Throws MachineFault.
  std::optional<FailedTrial> run(std::vector<PassedTrial> trials);

  // An error that did not recur, and that no experiment could place.
  const std::optional<Finding>& unplaced() const { return unplaced_; }
  std::vector<std::string> notes() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<FailedTrial> run_round(const Trial& trial, Against against, Clock::time_point until);
  void examine_outliers();
  void place(const Trial& trial, const std::string& departure);

  Judge& judge_;
  Votes votes_;
  std::map<Devices, int> widest_;
  double seconds_;
  std::function<void(const std::string&)> progress_;
  std::set<StrategyKind> strategies_;
  std::optional<Finding> unplaced_;
  int64_t rounds_ = 0;
  int64_t seeds_ = 0;
  std::set<int> rotations_;
  std::string rotation_refused_;
  double elapsed_ = 0;
};

}  // namespace dpcheck
