// Everything that a supervisor can ask of a worker, each with the type of its answer.
#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "protocol/hardware.h"
#include "protocol/observation.h"
#include "protocol/source.h"
#include "protocol/trial.h"

namespace dpcheck {

struct Load {
  using Answer = Description;
  Source source;
  int64_t seed = 0;
  std::optional<int> steps;
  bool scan = false;  // look through later batches for the largest
  int most_gpus = 1;
  int64_t gpu_memory = 0;
};

struct ListGpus {
  using Answer = std::vector<Gpu>;
  int wanted = 0;
};

// Starts the store where ranks meet, and answers with its port.
struct OpenStore {
  using Answer = int;
  bool loopback = true;
};

// May come with the reference's record: see RecordWriter::hold_against. The answer comes with the run's record.
struct Run {
  using Answer = Observation;
  Trial trial;
  RankPlacement placement;
  bool small_outputs_only = false;
  bool folds_gradients = false;  // see fold.h
};

// Comes with the record of each of the reference's ranks, then of each of the candidate's.
struct Compare {
  using Answer = std::vector<TensorError>;
  bool pool_outputs = false;  // ranks may order and group their rows as they like
  bool same_dtypes = false;
  int reference_ranks = 1;
};

// Runs the whole batch, and searches at each wrapper call of the last step.
struct SearchPlan {
  using Answer = PlanSearch;
  Trial trial;
  RankPlacement placement;
  int shards = 2;
};

// Which of the batches after the trial's first keep the outputs that their rows have in the first?
struct ValidateBatches {
  using Answer = std::vector<bool>;
  Trial trial;
  RankPlacement placement;
  bool rows_interact = false;  // then it is enough that the batch runs
};

// With Wrapping::series, among the shards of each call; otherwise in the first of `shards` parts of each batch.
struct FindDivergence {
  using Answer = Divergence;
  Trial trial;
  RankPlacement placement;
  int shards = 2;
};

// Comes with the reference's record, the candidate's, and the records that hold the terms.
struct FitTerms {
  using Answer = TermFit;
  int step = 0;
};

// Answers with the number of tensors, and comes with a record of the batches.
struct ExportBatches {
  using Answer = int;
  std::vector<BatchRecipe> batches;
};

using Request = std::variant<Load, ListGpus, OpenStore, Run, Compare, SearchPlan, ValidateBatches, FindDivergence,
                             FitTerms, ExportBatches, Examine>;

// The scenario itself is wrong: exit status 2.
struct BadScenario : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The check could not be made: exit status 3.
struct CannotCheck : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Refusal {
  bool bad_scenario = false;
  std::string message;
};

using Reply = std::variant<Refusal, Description, std::vector<Gpu>, int, Observation, std::vector<TensorError>,
                           PlanSearch, std::vector<bool>, Divergence, TermFit, std::vector<HardwareTest>>;

}  // namespace dpcheck
