// Comparisons with a fixed, loose tolerance. They guide the search for a cause, and never decide a verdict.
#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck {

// Whether two results are the same but for the rounding of their dtype.
bool nearly_equal(const at::Tensor& reference, const at::Tensor& candidate);

// The values of a tensor, whatever its layout. Those on a real GPU stay there.
class ValueSet {
 public:
  explicit ValueSet(const at::Tensor& tensor);

  // Which of `values` are in the set, up to rounding.
  at::Tensor holds(const at::Tensor& values) const;

 private:
  at::Tensor sorted_;
};

}  // namespace dpcheck
