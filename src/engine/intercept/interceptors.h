// Every interceptor. StepRunner puts them in order, and what they refer to must outlive them.
#pragma once

#include <atomic>

#include "engine/intercept/draw_counter.h"
#include "engine/intercept/event_log.h"
#include "engine/parallel/process_group.h"
#include "engine/parallel/roll_call.h"
#include "engine/tensors/record_writer.h"
#include "protocol/trial.h"

namespace dpcheck {

// What the model was seen to use.
struct Traits {
  std::atomic<bool> needs_gpu = false;
  DrawCounter draws;
  std::atomic<bool> used_batch_statistics = false;
  std::atomic<bool> used_step_function = false;
  std::atomic<bool> used_rnn = false;
  std::atomic<bool> used_cudnn = false;
  std::atomic<at::ScalarType> autocast = at::kFloat;
  std::atomic<bool> call_in_bfloat16 = false;  // the wrapper's last call was made under such an autocast
  std::atomic<bool> lost_autocast = false;

  void report(Observation& seen) const;
};

Interceptor watch_traits(Traits& traits, EventLog& log, const Trial& trial, c10::Device device);

// Makes every random draw a constant, and so independent of device and split.
Interceptor fix_draws(DrawCounter& draws, UserCode& code, const Trial& trial);

// Keeps a float64 run in float64, whatever dtypes the code names.
Interceptor widen_to_float64();

// Whether the last bit of an argument can change the result by a whole step.
bool is_step_function(OpCall& call);
Interceptor settle_ties();

Interceptor freeze_norms();
Interceptor suit_cudnn(EventLog& log);

// Retries a failing operator with arguments moved or cast, as the trial's repairs allow.
Interceptor rescue_operators(EventLog& log, const Trial& trial, const NamedTensors& parameters);

// Follows each tensor's origin, and notes bad indices, writes to buffers and uses of parameters.
Interceptor trace_provenance(EventLog& log);

// Records the gradient of each reduction to a scalar. `shard` tells which replica or rank is running.
Interceptor record_terms(EventLog& log, RecordWriter& writer, const NamedTensors& parameters,
                         std::function<int()> shard);

// Scales the gradients of those terms, as the trial's repairs say.
Interceptor weigh_terms(EventLog& log, const Trial& trial, std::function<int()> shard);

// See Note [Roll call]. `unmet` gets the call that the other ranks did not make. It also skips the collectives that
// the trial's repairs name.
Interceptor check_collectives(EventLog& log, const Trial& trial, RollCall& roll_call,
                              std::optional<CollectiveCall>& unmet);

// Notes collectives that autograd cannot see, and with `attach` gives them a gradient.
Interceptor differentiate_collectives(EventLog& log, bool attach);

// Notes each `arange`, and carries out repair::kOffsetRange. `rank` is set later, when the process joins its group.
Interceptor offset_ranges(EventLog& log, const Trial& trial, const int& rank);

// For sharded scripts: see Probe::taps, and the repairs from kSumResult to kRegroup.
using GroupFinder = std::function<GroupPtr(int size, int stride)>;
Interceptor tap_values(EventLog& log, int step, std::vector<Tap>& taps);
Interceptor sum_values(EventLog& log, const Trial& trial, GroupFinder find_group);
Interceptor regroup_sums(EventLog& log, const Trial& trial, GroupFinder find_group);

}  // namespace dpcheck
