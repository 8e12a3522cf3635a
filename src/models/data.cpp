#include "models/data.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>

namespace dpcheck::models {

Data::Data(const Config& config, int64_t rows, int64_t shortest, int64_t longest)
    : batches_(config.integer("data.batches", 3)),
      rows_(config.integer("data.rows", rows)),
      listed_(config.integers("data.lengths")),
      distribution_(config.choice("data.lengths.distribution", {"uniform", "normal", "lognormal"})),
      longest_(config.integer("data.lengths.max", std::max(longest, config.integer("data.lengths.min", 1)))) {
  shortest_ = config.integer("data.lengths.min", std::min(shortest, longest_));
  if (shortest_ > longest_) config.refuse("data.lengths.min", "`data.lengths.min` is above `data.lengths.max`");
  if (!listed_.empty()) {
    longest_ = *std::ranges::max_element(listed_);
    constexpr int64_t kMostBatches = 1000;  // as many as are ever scanned
    const int64_t filled = std::clamp<int64_t>(std::ssize(listed_) / rows_, batches_, kMostBatches);
    if (!config.has("data.batches")) batches_ = filled;
  }
  require_memory(config, "data.rows", {batches_, rows_, longest_ + 256});
}

// A list of lengths is cycled through. For normal and lognormal, min to max spans four standard deviations.
int64_t Data::length(int64_t place) const {
  if (!listed_.empty()) return listed_[place % listed_.size()];
  if (distribution_ == "uniform") return torch::randint(shortest_, longest_ + 1, {}).item<int64_t>();
  const double fraction = 0.5 + torch::randn({}).item<double>() / 4;
  const auto low = static_cast<double>(shortest_);
  const auto high = static_cast<double>(longest_);
  const double drawn =
      distribution_ == "normal" ? std::lerp(low, high, fraction) : low * std::pow(high / low, fraction);
  return std::clamp<int64_t>(std::lround(drawn), shortest_, longest_);
}

std::function<std::vector<Value>()> Data::batches(std::function<Value(int64_t)> example) const {
  return [data = *this, example = std::move(example)] {
    std::vector<Value> batches;
    for (int64_t batch = 0; batch < data.batches_; ++batch) {
      std::vector<Value> examples;
      examples.reserve(data.rows_);
      for (int64_t row = 0; row < data.rows_; ++row) examples.push_back(example(data.length(batch * data.rows_ + row)));
      batches.emplace_back(examples);
    }
    return batches;
  };
}

at::Tensor stack_field(const std::vector<Value>& examples, const std::string& name, double padding) {
  std::vector<at::Tensor> fields;
  fields.reserve(examples.size());
  for (const Value& example : examples) fields.push_back(example[name].tensor);
  return fields.front().dim() == 0 ? torch::stack(fields) : at::pad_sequence(fields, true, padding);
}

at::Tensor field_lengths(const std::vector<Value>& examples, const std::string& name) {
  std::vector<int64_t> lengths;
  lengths.reserve(examples.size());
  for (const Value& example : examples) lengths.push_back(example[name].tensor.size(0));
  return at::tensor(lengths);
}

Value collate_labelled(const std::vector<Value>& examples) {
  return Value::tuple(stack_field(examples, "inputs"), field_lengths(examples, "inputs"),
                      stack_field(examples, "label"));
}

at::Tensor classification_step(Wrapped& model, const Value& batch, c10::Device device) {
  const Value moved = batch.to(device);
  return at::cross_entropy_loss(model(moved[0], moved[1]).tensor, moved[2].tensor);
}

at::Tensor sequence_loss(const at::Tensor& logits, const at::Tensor& targets) {
  return at::cross_entropy_loss(logits.flatten(0, 1), targets.flatten(), {}, at::Reduction::Sum, kIgnored) /
         targets.size(0);
}

void require_memory(const Config& config, const std::string& key, const std::vector<int64_t>& factors) {
  double bytes = sizeof(float);
  for (const int64_t factor : factors) bytes *= static_cast<double>(factor);
  const double available = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGE_SIZE));
  if (bytes <= available) return;
  config.refuse(key, fmt::format("with this `{}` the scenario needs {:.0f} GiB, and this machine has {:.0f}", key,
                                 std::ldexp(bytes, -30), std::ldexp(available, -30)));
}

}  // namespace dpcheck::models
