#pragma once

#include <functional>

#include "dpcheck/value.h"
#include "engine/tensors/record.h"
#include "protocol/observation.h"

namespace dpcheck {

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

}  // namespace dpcheck
