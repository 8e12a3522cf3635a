// Seeded examples for the built-in models.
#pragma once

#include "dpcheck/dpcheck.h"

namespace dpcheck::models {

inline constexpr int64_t kIgnored = -100;

// The `data` section: how many batches of how many rows, and how long each row is.
class Data {
 public:
  explicit Data(const Config& config, int64_t rows = 8, int64_t shortest = 2, int64_t longest = 12);

  // Batches as lists of examples, so that ranks and hard splits collate their own.
  std::function<std::vector<Value>()> batches(std::function<Value(int64_t length)> example) const;

  int64_t steps() const { return batches_ * rows_ * longest_; }

 private:
  int64_t length(int64_t place) const;

  int64_t batches_;
  int64_t rows_;
  std::vector<int64_t> listed_;
  std::string distribution_;
  int64_t shortest_;
  int64_t longest_;
};

// Stacks one field of the examples, padded along its first axis if it has one.
at::Tensor stack_field(const std::vector<Value>& examples, const std::string& name, double padding = 0);

// The size of that field's first axis, for each example.
at::Tensor field_lengths(const std::vector<Value>& examples, const std::string& name);

// For examples of `inputs` and a `label`, and a model of inputs and lengths.
Value collate_labelled(const std::vector<Value>& examples);
at::Tensor classification_step(Wrapped& model, const Value& batch, c10::Device device);

// The loss of per-step logits: summed over a row's steps and averaged over rows, which any split into equal
// shards preserves.
at::Tensor sequence_loss(const at::Tensor& logits, const at::Tensor& targets);

// Rejects the scenario if a float tensor with the sizes `factors` cannot fit in this machine's memory.
void require_memory(const Config& config, const std::string& key, const std::vector<int64_t>& factors);

}  // namespace dpcheck::models
