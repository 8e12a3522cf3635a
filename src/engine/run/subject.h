// The one seam between the engine and a model. C++ and Python each implement it, and nothing else knows which.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "dpcheck/value.h"
#include "engine/parallel/process_group.h"
#include "engine/tensors/record.h"
#include "protocol/request.h"

namespace dpcheck {

class Session;

// A place in the user's code that is cheap to note, and may be slow to name.
using LazyLocation = std::function<Location()>;

// The user's code raised.
struct UserError : std::exception {
  explicit UserError(Failure what_happened) : failure(std::move(what_happened)) {}
  const char* what() const noexcept override { return failure.message.c_str(); }
  Failure failure;
};

// The model of one trial. Its wrapper sends every call through Session::route, and the module announces every
// call of its own to Session::enter.
class Model {
 public:
  virtual ~Model() = default;

  virtual void wrap() = 0;

  // Forward and backward. Returns the loss, if there is one.
  virtual at::Tensor step(const Value& batch) = 0;
  virtual void forget_carried_state() = 0;

  // What holds tensors between steps, apart from weights and buffers, and a way to let one of them go.
  virtual std::vector<Holder> holders() = 0;
  virtual void release(const std::string& holder) = 0;

  virtual NamedTensors parameters() = 0;
  virtual NamedTensors buffers() = 0;

  // Returns a function that puts buffers and plain attributes back as they are now.
  virtual std::function<void()> save_state() = 0;

  // The module without its wrapper, and the parts of DataParallel one by one.
  virtual Value forward(const Value& arguments) = 0;
  virtual std::vector<Value> scatter(const Value& arguments, const std::vector<c10::Device>& devices) = 0;
  virtual std::vector<Value> forward_replicas(const std::vector<Value>& shards) = 0;
  virtual Value gather(const std::vector<Value>& outputs, c10::Device device) = 0;

  virtual int64_t split_axis() const = 0;
  virtual bool moves_arguments() const { return true; }
};

// A batch as the scenario yields it, before any collating.
struct RawBatch {
  Value value;
  int64_t examples = 0;  // 0 unless `value` is a list of examples
};

class Subject {
 public:
  virtual ~Subject() = default;

  // All but the batches and their digest.
  virtual Description describe() = 0;
  virtual int64_t batch_axis() const = 0;

  // Seeds, and offers each batch to `take` until that returns false.
  virtual void read_batches(int64_t seed, const std::function<bool(RawBatch)>& take) = 0;

  // A batch that a step may change as it likes.
  virtual Value fresh_copy(const Value& batch) = 0;
  virtual Value collate(const Value& examples) = 0;
  virtual Value shard(const Value& batch, int rank, int world) = 0;

  // The group in which the model's collectives run; null where the trial has none.
  virtual GroupPtr join_group(const Trial& trial, const RankPlacement& placement) = 0;

  // Seeds, builds, and moves to the session's device and precision.
  virtual std::unique_ptr<Model> build(Session& session, int64_t seed) = 0;

  virtual void show_gpus(int count) = 0;  // virtual ones

  // The innermost place in the user's code on this thread.
  virtual LazyLocation here() = 0;
  // The line of the step that is running, with the name of the model's method that it called.
  virtual Location step_line() = 0;
  // The name of a variable of the user's that holds `tensor`, or nothing.
  virtual std::string variable_name(const at::Tensor& tensor) = 0;
};

using SubjectLoader = std::function<std::unique_ptr<Subject>(const Source&)>;

}  // namespace dpcheck
