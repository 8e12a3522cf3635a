// Checks of a script's loop, from the notes of the run that the user has seen. Most need no reference.
#pragma once

#include "supervisor/diagnose/loop/sharding.h"
#include "supervisor/diagnose/result.h"
#include "supervisor/input/codes.h"
#include "supervisor/workers/script_runner.h"

namespace dpcheck {

struct Loop {
  ScriptRunner& runner;
  ScenarioResult& result;
  std::vector<std::string> accept;
  bool failure_explained = false;  // a finding is the cause of the script's own failure
  std::optional<Sharding> sharding;
  // While set, checks and reruns see only these: of a sharded model, the ranks that are meant to differ in their rows.
  std::shared_ptr<const std::vector<RankNotes>> data_ranks;

  const std::vector<RankNotes>& ranks() const { return data_ranks ? *data_ranks : runner.notes(); }
  std::shared_ptr<const std::vector<RankNotes>> in_view(std::shared_ptr<const std::vector<RankNotes>> all) const;
  int world() const { return static_cast<int>(ranks().size()); }
  int second_rank() const { return data_ranks ? sharding->data_ranks.at(1) : 1; }  // whose notes are ranks()[1]
  // What sets a rank's seed apart. Ranks that share a layer must go on drawing alike.
  std::string seeding_rank() const { return data_ranks && world() < std::ssize(runner.notes()) ? "dp_rank" : "rank"; }
  std::optional<Failure> failure() const { return runner.run(runner.watched()).failure; }

  // The same run again, up to `steps` updates if given. Nothing if it cannot be made, or not all ranks take part.
  std::optional<TrialRun> rerun(const Repair& repair, int steps = 0) const;
  // The script as it runs on one GPU by itself.
  std::optional<RankNotes> on_one_gpu() const;

  // With `confirmation`, what a rerun with the cause removed has shown.
  void report(Finding finding, const std::string& confirmation = "") const;
  void checked(const std::string& text) const;
  void not_checked(const std::string& text) const;
};

// A constant in its check's file. Defining it is all that is needed.
struct LoopCheck {
  using Function = void (*)(Loop&);
  enum class Of { all_ranks, data_ranks };
  LoopCheck(int place, Function run, Of ranks = Of::all_ranks);
};

void check_loop(Loop& loop);

// `matched` agrees with its reference on one GPU, or would but for findings.
void check_metrics(Loop& loop, const Trial& matched);

// The first update at which the ranks' weights, or their gradients, differ. Only updates that all make alike count.
std::optional<int> first_unlike(const std::vector<RankNotes>& ranks, std::vector<uint64_t> UpdateNote::* digests);
int common_updates(const std::vector<RankNotes>& ranks);
// Whether the ranks' weights differ at times and then agree again, as in local SGD.
bool weights_reunite(const std::vector<RankNotes>& ranks);

// The first update before which copies of a sharded model's weights differ.
std::optional<int> first_drift(const Loop& loop);
// Reports that, where the comparison has not explained it.
void report_drift(Loop& loop);

extern const Code kCheckpointMismatch;
extern const Code kUpdateMismatch;
extern const Code kDataCoverage;

}  // namespace dpcheck
