// A script's own updates on several GPUs, against those that it makes on one from the same rows and weights.
#pragma once

#include "supervisor/check/rung_log.h"
#include "supervisor/check/script_phases.h"
#include "supervisor/check/script_reference.h"

namespace dpcheck {

class ScriptRung {
 public:
  ScriptRung(const CheckContext& check, Loop& loop, int steps)
      : check_(check), loop_(loop), runner_(loop.runner), log_(check), references_(check.judge, loop), steps_(steps) {}

  // Diagnoses the script's own failure too, if it has one.
  void check();

  bool uses_several_gpus() const { return spreads_; }
  // Whether its models get other arguments on one GPU than on several.
  bool calls_differ() const { return calls_differ_; }

 private:
  // It came after skipping ahead.
  bool is_late(const Failure& failure) const;
  bool explain_failure(const Failure& failure);
  void compare();
  void compare_without_reference(const Trial& trial);
  void compare_sharded(const Sharding& sharding);
  Trial first_trial() const;
  std::optional<Trial> runnable(Trial trial);
  Outcome assess(Trial& matched);
  bool repeats(const Trial& matched, const Outcome& outcome);
  std::optional<Investigation> compare_by_variables(Trial trial);
  bool repeats_last_rank(const Trial& dealt);
  void check_after_update(const Investigation& sound);
  void compare_late(const Investigation& sound);
  bool is_due_to_phase(const Investigation& found, const Outcome& outcome, const LateUpdates& late);
  void skip(const std::string& why);
  void describe(const Investigation& found);

  const CheckContext& check_;
  Loop& loop_;
  ScriptRunner& runner_;
  RungLog log_;
  ReferenceSearch references_;
  int steps_;
  RunResult run_;
  std::optional<Failure> unexplained_;  // of the script, while no finding accounts for it
  std::set<Repair> repairs_;            // that it needs to run at all
  bool spreads_ = false;
  bool on_one_gpu_ = false;  // the reference
  bool compared_ = false;
  bool calls_differ_ = false;
};

}  // namespace dpcheck
