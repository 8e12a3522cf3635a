// One trial in progress, as a model's wrapper and the interceptors see it.
#pragma once

#include <atomic>
#include <optional>

#include "engine/intercept/event_log.h"
#include "engine/intercept/widths.h"
#include "engine/parallel/planned_split.h"
#include "engine/parallel/roll_call.h"
#include "engine/tensors/record_writer.h"

namespace dpcheck {

struct Traits {
  std::atomic<bool> needs_gpu = false;
  std::atomic<bool> drew_random = false;
  std::atomic<bool> used_batch_statistics = false;
  std::atomic<bool> used_cudnn = false;
  std::atomic<at::ScalarType> autocast = at::kFloat;
};

class Session {
 public:
  Session(Subject& subject, Trial trial, RankPlacement placement);

  // A call of the wrapper, made as the trial says. `wrapper` makes it with the real one.
  Value route(const Value& arguments, const std::function<Value()>& wrapper);
  // A call of the module, or of one replica. Returns the arguments to go on with.
  Value enter(const Value& arguments);
  // What the step got back from the wrapped model.
  void returned(const Value& output);

  // The loss of a scenario that has no step. Undefined if no output has a gradient.
  at::Tensor weigh(const Value& output) const;

  // The shards on the module itself, one after another. As under DataParallel, only the first one's state lasts.
  std::vector<Value> forward_in_series(const std::vector<Value>& shards);
  // The module on the whole call.
  Value forward_whole(const Value& arguments);

  std::vector<Interceptor> interceptors();
  void begin_step(int step);
  // Adds the call that is under way to the summary.
  void close_call();

  std::vector<c10::Device> replica_devices() const;
  bool on_host() const { return !is_real(trial.devices); }
  at::ScalarType weights_dtype() const;

  const Trial trial;
  const RankPlacement placement;
  const c10::Device device;
  EventLog log;
  Widths widths;
  Traits traits;
  Model* model = nullptr;
  NamedTensors parameters;
  RecordWriter writer;
  bool small_outputs_only = false;
  StepSummary summary;
  GroupPtr group;
  std::optional<RollCall> roll_call;
  std::optional<CollectiveCall> unmet;

  // Sees each call's arguments before the call is made.
  std::function<void(const Value&)> before_call;

 private:
  Value spread(const Value& arguments);

  std::mutex mutex_;
  std::multimap<int, int64_t> rows_seen_;  // in this call, by replica
  int64_t whole_size_ = 0;
  int got_whole_ = 0;
};

// Marks this thread as running one replica, in the user's code.
class ReplicaScope {
 public:
  explicit ReplicaScope(int index) : before_(std::exchange(EventLog::replica(), index)) {}
  ReplicaScope(const ReplicaScope&) = delete;
  ReplicaScope& operator=(const ReplicaScope&) = delete;
  ~ReplicaScope() { EventLog::replica() = before_; }

 private:
  Intercepting on_{true};
  int before_;
};

}  // namespace dpcheck
