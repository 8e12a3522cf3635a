// Runs of a script up to its evaluations, on its ranks and on one GPU, with the same weights.
#pragma once

#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

// The one after this many updates.
struct Evaluation {
  int update = 0;
  bool is_final = false;  // so it is the last of each run, whenever that ends

  int dropped = 0;  // see TextEntry

  // In a run that is compared.
  int update_in(const RankJournal& journal) const { return is_final ? journal.all_updates() : update + dropped; }
};

class EvaluationRuns {
 public:
  enum class Side {
    ranks,
    one,            // on its own loader
    scrambled,      // the same, and evaluating with other weights: what moves then comes from the evaluation
    dealt,          // one GPU with the ranks' batches, and so with their padding
    whole_batches,  // every rank has the rows of all
  };

  EvaluationRuns(Loop& loop, const Trial& matched, const Evaluation& last);

  // Each is made once. With `again` it is a second start, which shows what differs by itself.
  const TrialRun& run(Side side, bool again = false);
  // Of its first rank. Empty if it has failed.
  const RankJournal& journal(Side side, bool again = false);

  Precision precision() const { return many_.precision; }
  bool get_to(const Evaluation& evaluation);
  // Then the two sides have kept other rows of it.
  bool fill_unlike_data(const Evaluation& evaluation);
  // Whether the scrambled run has trained as the plain one has.
  bool can_scramble();

 private:
  Loop& loop_;
  Trial many_;
  std::map<std::pair<Side, bool>, TrialRun> runs_;
};

// What the samplers gave each rank for it, if they all had one.
std::vector<const OrderEntry*> orders_of(const std::vector<RankJournal>& ranks, const Evaluation& evaluation);

// Null if it gathers nothing.
const CollectiveEntry* last_gather(const RankJournal& journal, const Evaluation& evaluation);

// Returns the paths of the files that are tables of results, and so no figures.
std::set<std::string> check_outputs(Loop& loop, EvaluationRuns& runs, const std::vector<Evaluation>& evaluations);
void check_metrics(Loop& loop, EvaluationRuns& runs, const Evaluation& evaluation, const std::set<std::string>& tables);

}  // namespace dpcheck
