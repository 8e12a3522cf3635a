// Note [References for a script]
// The updates on several GPUs are held against the first of these that the script allows, and against no other:
//   1. one GPU, without the wrapper, with the rows of all ranks;
//   2. another number of ranks with those rows, if it refuses one GPU;
//   3. its own number of ranks with the rows dealt otherwise, if it refuses any other. A constant factor in the loss
//      cannot show then, and has no meaning.
// How the rows get there is a guess, which counts only if the model really gets the same values.
#pragma once

#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/judge/judge.h"

namespace dpcheck {

class ReferenceSearch {
 public:
  ReferenceSearch(Judge& judge, const Loop& loop) : judge_(judge), loop_(loop), runner_(loop.runner) {}

  // `trial`, with the repairs that give its reference the same rows, and without the steps where they part.
  std::optional<Trial> find(const Trial& trial);

  // Of the first search that failed.
  const std::string& why_none() const { return why_none_; }

 private:
  std::optional<Trial> best_of(const Trial& trial, const std::vector<Deal>& ways);
  // 0 if it runs on one GPU, or if no other count can be had.
  int count_of_ranks();
  void explain(const std::string& why);

  Judge& judge_;
  const Loop& loop_;
  ScriptRunner& runner_;
  std::optional<int> ranks_;
  std::string why_none_;
};

// "one GPU with the same rows and weights"
std::string describe_reference(const Trial& matched);

}  // namespace dpcheck
