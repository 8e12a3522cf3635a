// The one seam between the engine and a model. C++ and Python each implement it, and nothing else knows which.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "engine/intercept/user_code.h"
#include "engine/parallel/process_group.h"
#include "engine/strategies/model.h"
#include "protocol/request.h"

namespace dpcheck {

class Session;

// A batch as the scenario yields it, before any collating.
struct RawBatch {
  Value value;
  int64_t examples = 0;  // 0 unless `value` is a list of examples
};

class Adapter : public UserCode {
 public:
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

  virtual void show_gpus(int count, bool real) = 0;
};

using AdapterLoader = std::function<std::unique_ptr<Adapter>(const Source&)>;

}  // namespace dpcheck
