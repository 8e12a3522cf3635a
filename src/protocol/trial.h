// A trial: one model, built afresh and run over some batches in one way.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "protocol/location.h"
#include "protocol/split_plan.h"

namespace dpcheck {

enum class StrategyKind { dp, ddp };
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

  bool operator==(const BatchRecipe&) const = default;
};

// Repairs that change what one device computes, so the reference has them too.
struct ModelRepairs {
  bool move_strays = false;     // move a tensor that lies on another device than its operator's others
  bool lengths_to_cpu = false;  // hand an operator on the CPU what it takes nowhere else
  bool cast_dtypes = false;
  bool suit_cudnn = false;  // RNNs in training mode, with contiguous state
  bool without_cudnn = false;
  bool freeze_norms = false;          // BatchNorm takes no statistics from the batch
  bool hold_state = false;            // every step starts from the state that the model was built with
  std::set<std::string> keep_on_cpu;  // arguments that the wrapper does not move
  std::string release;                // what keeps tensors from step to step, and is emptied after each
  std::string entry;                  // a method of the model whose calls go through the wrapper

  bool operator==(const ModelRepairs&) const = default;
};

// Repairs of how the work is spread, which mean nothing on one device.
struct SpreadRepairs {
  SplitPlan plan;
  bool replica_parameters = false;  // parameters() lists a replica's copies
  bool keep_state = false;          // the module ends a call as the whole batch would have left it
  bool find_unused = false;
  bool static_graph = false;
  bool keep_buffers = false;       // no buffer broadcast
  bool average_gradients = false;  // once more, after the step
  bool differentiable_collectives = false;
  bool default_shard = false;
  std::vector<Location> skipped_collectives;

  bool operator==(const SpreadRepairs&) const = default;
};

// What is recorded beyond outputs, loss, gradients and buffers.
struct Instruments {
  bool provenance = false;   // events, with the names and origins of their tensors
  bool terms = false;        // the gradient of every reduction to a scalar
  bool memory_only = false;  // no tensor is recorded, and what the model keeps between steps is listed
  bool shapes_only = false;  // virtual GPUs neither compute large results nor fill their memory
  bool unlimited = false;    // --gpu-memory does not apply

  bool operator==(const Instruments&) const = default;
};

struct Trial {
  StrategyKind strategy = StrategyKind::dp;
  Wrapping wrapping = Wrapping::whole;
  Devices devices = Devices::cpu;
  int gpus = 1;
  Precision precision = Precision::model;
  int nudge = 0;  // if not 0, the seed of a change of one rounding step in every parameter
  std::vector<BatchRecipe> batches;
  ModelRepairs model;
  SpreadRepairs spread;
  Instruments instruments;
  int rotation = 0;       // shard i runs on the GPU that shard i + rotation would
  int64_t reseed = 0;     // added to the seed of the weights
  bool recorded = false;  // each rank repeats the steps of a script's rank, in place of taking a share of the batch

  bool has_ranks() const { return strategy == StrategyKind::ddp && wrapping != Wrapping::whole; }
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

std::string to_string(StrategyKind strategy);
std::string to_string(Devices devices);

}  // namespace dpcheck
