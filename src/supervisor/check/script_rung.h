// A script's own updates on several GPUs, against those that it makes on one from the same rows and weights.
#pragma once

#include "supervisor/check/rung_log.h"
#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

class ScriptRung {
 public:
  ScriptRung(const CheckContext& check, Loop& loop, int steps)
      : check_(check), loop_(loop), runner_(loop.runner), log_(check), steps_(steps) {}

  // Diagnoses the script's own failure too, if it has one.
  void check();

  // Whether anything was compared with one GPU, and whether its models were called there as they are on several.
  bool compared() const { return compared_; }
  bool calls_differ() const { return calls_differ_; }

 private:
  bool is_wrappers_error(const Failure& failure);
  bool explain_failure(const Failure& failure);
  void compare();
  void compare_sharded(const Sharding& sharding);
  Trial first_trial() const;
  std::optional<Trial> runnable(Trial trial);
  std::optional<Trial> find_reference(const Trial& trial);
  std::optional<Investigation> compare_by_variables(const Trial& trial);
  bool repeats_last_rank(const Trial& dealt);
  void check_after_update(const Investigation& sound);
  void check_clipping(const Investigation& sound);
  void describe(const Investigation& found);

  const CheckContext& check_;
  Loop& loop_;
  ScriptRunner& runner_;
  RungLog log_;
  int steps_;
  RunResult run_;
  std::optional<Failure> unexplained_;  // of the script, while no finding accounts for it
  std::set<Repair> repairs_;            // that it needs to run at all
  std::string why_no_reference_;
  bool compared_ = false;
  bool calls_differ_ = false;
};

}  // namespace dpcheck
