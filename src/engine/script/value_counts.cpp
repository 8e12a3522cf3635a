#include "engine/script/value_counts.h"

#include <ATen/ATen.h>

#include <span>

#include "engine/tensors/record.h"

namespace dpcheck {

void count_values(const at::Tensor& tensor, ValueCounts& counts) {
  const at::Tensor plain = storable(tensor);
  const at::Tensor bits =
      (plain.is_floating_point() ? plain.to(at::kFloat).add(0).view(at::kInt) : plain).to(at::kLong);
  for (const int64_t value : std::span(bits.const_data_ptr<int64_t>(), bits.numel())) {
    const uint64_t product = static_cast<uint64_t>(value + 1) * 0x9E3779B97F4A7C15U;
    const auto hash = static_cast<int64_t>((product ^ product >> 29U) * 0xBF58476D1CE4E5B9U >> 1U);
    if (counts.size() == kCountedValues && hash > counts.rbegin()->first) continue;
    ++counts[hash];
    if (counts.size() > kCountedValues) counts.erase(std::prev(counts.end()));
  }
}

}  // namespace dpcheck
