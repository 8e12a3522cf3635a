// Checks of a script's loop, from the journals of the run that the user has seen. Most need no reference.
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
  // While there are any, checks and reruns see only these ranks, whose journals `viewed` holds.
  std::vector<int> view;
  std::shared_ptr<const std::vector<RankJournal>> viewed;

  const std::vector<RankJournal>& ranks() const { return view.empty() ? runner.journals() : *viewed; }
  std::shared_ptr<const std::vector<RankJournal>> in_view(std::shared_ptr<const std::vector<RankJournal>> all) const;
  int world() const { return static_cast<int>(ranks().size()); }
  // The rank whose journal is ranks()[place].
  int rank_at(int place) const { return view.empty() ? place : view.at(place); }
  // What sets a rank's seed apart. Ranks that share a layer must go on drawing alike.
  std::string seeding_rank() const {
    return sharding && sharding->data_ranks.size() < runner.journals().size() ? "dp_rank" : "rank";
  }
  std::optional<Failure> failure() const { return runner.run(runner.watched()).failure; }

  // Calls `check` with the data ranks in view: see LoopCheck.
  void with_data_ranks(const std::function<void(Loop&)>& check);
  void with_view(std::vector<int> chosen, const std::function<void(Loop&)>& check);
  std::vector<int> data_ranks() const;

  // The same run again, up to `steps` updates if given. Nothing if it cannot be made, or not all ranks take part.
  std::optional<TrialRun> rerun(const Repair& repair, int steps = 0) const;
  // The script as it runs on one GPU by itself.
  std::optional<RankJournal> on_one_gpu() const;

  // With `confirmation`, what a rerun with the cause removed has shown.
  void report(CheckId check, Finding finding, const std::string& confirmation = "") const;
  void held(CheckId check, const std::string& scope) const { result.checks.held(check, scope); }
  void skipped(CheckId check, const std::string& reason) const { result.checks.skipped(check, reason); }
  // For what lies outside all checks.
  void not_checked(const std::string& text) const;
};

// A constant in its check's file. Defining it is all that is needed.
struct LoopCheck {
  using Function = void (*)(Loop&);
  // Data ranks are those that are meant to differ in their rows: all, unless the model is sharded.
  enum class Of { all_ranks, data_ranks, pairs_of_data_ranks };
  LoopCheck(int place, Function run, Of ranks = Of::all_ranks);
};

void check_loop(Loop& loop);

// `matched` agrees with its reference on one GPU, or would but for findings.
void check_evaluations(Loop& loop, const Trial& matched);
// These need many runs or new starts, and so come after the updates.
void check_rows_by_content(Loop& loop, Precision precision);
void check_branches(Loop& loop);
void check_restart(Loop& loop, const std::vector<std::string>& resume_words);

// Whether the first run fails for lack of what one node would have. It may have ended before any rank took part.
bool explain_by_nodes(ScriptRunner& runner, const std::vector<std::string>& accept, ScenarioResult& result);

// The updates after which every optimiser has made a step, and a round has ended.
int first_rounds(const RankJournal& journal);

// The first update at which the ranks' weights, or their gradients, differ. Only updates that all make alike count.
std::optional<int> first_unlike(const std::vector<RankJournal>& ranks, std::vector<uint64_t> UpdateEntry::* digests);
int common_updates(const std::vector<RankJournal>& ranks);
// Whether the ranks' weights differ at times and then agree again, as in local SGD.
bool weights_reunite(const std::vector<RankJournal>& ranks);

// The first update before which copies of a sharded model's weights differ.
std::optional<int> first_drift(const Loop& loop);
// Reports that, where the comparison has not explained it.
void report_drift(Loop& loop);
// The same for whole copies.
void report_unexplained_drift(Loop& loop);

extern const Code kCheckpointMismatch;
extern const Code kUpdateMismatch;
extern const Code kDataCoverage;
extern const Code kFileRace;

}  // namespace dpcheck
