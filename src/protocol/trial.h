// A trial: one model, built afresh and run over some batches in one way.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "protocol/repair.h"
#include "protocol/split_plan.h"
#include "protocol/strategy.h"

namespace dpcheck {

enum class Devices { cpu, virtual_gpu, shared, real };
enum class Precision { model, float64 };

enum class Wrapping {
  whole,    // the whole batch on one device
  series,   // the split without the wrapper: shards one after another, or ranks averaged by hand
  wrapper,  // DataParallel or DistributedDataParallel
};

// A batch, made from one of the scenario's.
struct BatchRecipe {
  int index = 0;
  std::vector<int> rows;  // empty: all of them, untouched
  int max_length = 0;     // 0: as long as they are
  std::string derived;    // why dpcheck made this batch; empty for the user's own
  int stride = 1;         // of the positions along the time axis that are kept

  bool operator==(const BatchRecipe&) const = default;
};

// Changes what a trial measures, and not what the model computes.
enum class Probe {
  provenance,   // events, with the names and origins of their tensors
  terms,        // the gradient of every reduction to a scalar
  memory_only,  // no tensor is recorded, and what the model keeps between steps is listed
  shapes_only,  // virtual GPUs neither compute large results nor fill their memory
  unlimited,    // --gpu-memory does not apply
  watch,        // a script runs as it is, with its own draws, weights and data, and no tensor is recorded
  printed,      // what a script writes is noted, and no tensor is recorded
  layout,       // a script on one rank finds the other ranks' pieces in its model, and stops
  taps,         // the forward pass of the last step, operator by operator
  rows,         // a script reads an epoch of its training data without the model, and stops
  state,        // a script notes all that a restart should keep
};

// How far a script goes: see Note [Skipping ahead]. The numbers count updates, and 0 leaves them to the budget.
struct Course {
  bool skips_ahead = true;
  int whole_epochs_until = 0;  // later epochs end early
  int last_update = 0;

  bool operator==(const Course&) const = default;
};

// How a script gets its data. Its reference has the same.
struct Feed {
  Deal deal = Deal::none;
  int reference_ranks = 1;
  bool deals_variables = false;  // also what the loop holds when it calls the model
  bool own_evaluation = false;   // a reference evaluates on its own loader
  bool full_batches = false;     // no batch is cut down
  bool full_examples = false;    // no sequence or picture is thinned
  Course course;

  bool operator==(const Feed&) const = default;
};

struct Trial {
  StrategyKind strategy = StrategyKind::dp;
  Wrapping wrapping = Wrapping::whole;
  Devices devices = Devices::cpu;
  int gpus = 1;
  Precision precision = Precision::model;
  int nudge = 0;  // if not 0, the seed of a change of one rounding step in every parameter
  std::vector<BatchRecipe> batches;
  std::set<Repair> repairs;
  SplitPlan plan;  // in place of the wrapper's own way to cut and join
  std::set<Probe> probes;
  int rotation = 0;    // shard i runs on the GPU that shard i + rotation would
  int64_t reseed = 0;  // added to the seed of the weights. A script is only started anew.
  Feed feed;

  bool has(Probe probe) const { return probes.contains(probe); }
  bool has(RepairKind kind) const;
  std::vector<Repair> all(RepairKind kind) const;
  std::set<std::string> subjects_of(RepairKind kind) const;
  std::optional<double> number_of(RepairKind kind) const;
  // What repair::kMeanOfRanks divides this parameter's gradient by. Without a name: the loss.
  double divisor_of(const std::string& parameter) const;
  Trial with(Repair repair) const;
  Trial with(Deal deal) const;

  // The repairs that its reference has too.
  std::set<Repair> reference_repairs() const;

  const StrategyTraits& traits() const { return traits_of(strategy); }
  bool has_ranks() const { return traits().process_per_gpu && wrapping != Wrapping::whole; }
  bool has_replicas() const { return !traits().process_per_gpu && wrapping == Wrapping::wrapper; }

  bool operator==(const Trial&) const = default;
};

// One worker's place in a trial.
struct RankPlacement {
  int rank = 0;
  int world = 1;
  std::vector<int> device_indices;  // one for each replica; empty on the CPU
  int group = 0;                    // changes whenever the ranks must meet anew
  int serial = 0;                   // changes with every trial
  std::string store_host;
  int store_port = 0;
  int sharers = 1;             // how many scenarios have the host's cores between them
  bool moves_weights = false;  // an earlier trial's step has, so all of them need a copy
};

inline bool is_real(Devices devices) { return devices == Devices::shared || devices == Devices::real; }

std::string to_string(Devices devices);

}  // namespace dpcheck
