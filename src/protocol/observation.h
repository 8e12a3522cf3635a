// What a worker saw. Tensors stay in its record; only names, places and statistics are here.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/location.h"
#include "protocol/split_plan.h"

namespace dpcheck {

struct Failure {
  enum class Kind {
    exception,
    out_of_memory,
    collective,   // this rank's collective did not match the others'
    bystander,    // another rank failed first
    unsupported,  // virtual GPUs lack something: never the user's fault
    crash,
    hang,
    too_slow,
  };
  Kind kind = Kind::exception;
  std::string message;
  std::string traceback;
  Location where;
  int step = 0;      // -1 while the model is built and wrapped
  int replica = -1;  // or rank
};

struct Event {
  enum class Kind {
    wrapper_call,
    stray_on_cpu,
    stray_on_gpu,
    lengths_on_gpu,
    argument_moved,  // from the CPU, by the wrapper
    cast,
    bad_index,
    lookup,  // by indices that stem from an argument
    output_returned,
    batch_statistics,
    rnn_for_cudnn,  // an RNN call that was changed to suit cuDNN
    rnn,
    reduction,
    blind_collective,
    range,  // an `arange`, with its length
    parameters_listed,
    state_written,
    bypass,  // parameters used outside any call of the wrapper
    parameter_defined,
    reentrant_checkpoint,
    buffer_saved,  // for backward
    model_moved,   // to another device, after it was wrapped
  };
  Kind kind = Kind::wrapper_call;
  int step = 0;
  int replica = -1;
  std::string subject;  // the user's name for the value
  std::string detail;
  Location where;
  Location origin;  // where the value was made
};

struct CallSummary {
  std::vector<int64_t> shard_rows;
  bool uncut = false;  // several replicas each got the whole of the arguments
};

// One GPU in one step, in bytes.
struct DeviceMemory {
  int64_t peak = 0;
  int64_t held = 0;  // after the step, gradients aside
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t reserve = 0;  // cuDNN's, at the peak; only virtual GPUs know these two
  int64_t workspace = 0;
};

struct CardMemory {
  int64_t total = 0;
  int64_t foreign = 0;  // outside this process's allocator: CUDA's context, and other processes
  int device = 0;

  int64_t room() const { return total - foreign; }
};

// Something of the user's that holds tensors after a step.
struct Holder {
  std::string name;
  int64_t bytes = 0;
  int64_t nodes = 0;  // of autograd's graph
  Location where;
};

// A fingerprint of tensors that ignores their order: how often each of the few values with the smallest hashes occurs.
using ValueCounts = std::map<int64_t, int64_t>;
constexpr size_t kCountedValues = 64;

struct StepSummary {
  std::vector<CallSummary> calls;
  int64_t rows = 0;
  std::vector<uint64_t> row_digests;
  std::map<std::string, uint64_t> digests;  // of what all ranks must agree on
  std::vector<std::string> without_gradient;
  std::vector<int64_t> padded_widths;
  std::vector<DeviceMemory> memory;
  std::vector<Holder> holders;
  int64_t output_bytes = 0;
  bool has_loss = false;
  ValueCounts model_inputs;  // in a script: the first argument of each training call, and of its first layer
  ValueCounts layer_inputs;
  int64_t argument_elements = 0;  // of all its calls
};

// Where a rank was when the ranks did not meet.
struct CollectiveCall {
  std::string operation;  // empty if the rank had finished its step
  std::string arguments;
  Location where;
  bool in_backward = false;
};

// Sums over a tensor that ranks can add up, however its rows are dealt.
struct Moments {
  std::vector<int64_t> shape;
  double squares = 0;
  double weighted_sum = 0;
  bool is_activation = false;  // it has a gradient, and is no parameter
};

// One operator of a forward pass, with its floating-point tensors.
struct Tap {
  std::string signature;  // its name, and then what tells it from the others of its line
  Location where;
  std::vector<Moments> arguments;
  std::vector<Moments> results;
};

inline constexpr size_t kMostTaps = 20'000;  // that one rank notes

struct Observation {
  std::optional<Failure> failure;
  std::vector<StepSummary> steps;
  std::vector<Event> events;
  std::vector<Tap> taps;
  std::optional<CollectiveCall> unmet;
  std::string transport;
  uint64_t weights_digest = 0;
  int64_t weights = 0;  // how many
  int64_t record_bytes = 0;
  int64_t tensor_bytes = 0;   // with those that left only statistics in the record
  bool lost_weights = false;  // a step has moved weights that had no copy, so the trial must be repeated
  bool needs_gpu = false;     // names a GPU, or autocasts
  bool drew_random = false;
  bool drew_choices = false;   // a uniform number or a coin, on which a branch may depend
  bool lost_autocast = false;  // replicas computed in float16 where the step asks for bfloat16
  bool used_batch_statistics = false;
  bool used_step_function = false;  // such as a sign or a comparison, of floating-point numbers
  bool used_rnn = false;
  bool used_cudnn = false;
  bool worker_ruined = false;
  double seconds = 0;
  CardMemory card;
};

enum class TensorRole { output, loss, gradient, buffer };

// One tensor of a candidate against the reference's.
struct TensorError {
  enum class Mismatch { none, missing, extra, shape, dtype, not_finite, per_replica };
  int step = 0;
  TensorRole role = TensorRole::output;
  std::string name;
  Mismatch mismatch = Mismatch::none;
  std::string detail;
  int64_t elements = 0;
  int64_t not_finite = 0;  // in the reference
  double norm_l2 = 0;
  double norm_max = 0;
  double error_l2 = 0;
  double error_max = 0;
};

// The outcome of the search for a split under which a call's shards give the whole batch's outputs.
struct PlanSearch {
  bool found = false;
  bool exact = false;  // false if some scalar output could not be rebuilt
  SplitPlan plan;
  std::map<std::string, Join> reductions;         // of per-replica tensors, which the step may well reduce itself
  std::map<std::string, std::string> indexed_by;  // shared tables whose entries each belong to one row
  std::map<std::string, std::string> seen;        // by path: what the wrapper's own rule gives the replicas
  Location call;
  Location narrow;  // the first width that a shard takes from its own rows
};

// The first operator that gives a shard values which the whole batch never has.
struct Divergence {
  bool found = false;
  std::string operation;
  Location where;
  bool inside_call = false;
  int later = 0;  // how many more operators differ after it
};

// The gradients of two runs, each as a weighted sum of the shards' loss terms.
struct TermFit {
  struct Term {
    int shard = 0;
    int ordinal = 0;
    double wanted = 0;
    double got = 0;
    bool finite = true;
  };
  std::vector<Term> terms;
  double reference_residual = 1;
  double candidate_residual = 1;
};

}  // namespace dpcheck
