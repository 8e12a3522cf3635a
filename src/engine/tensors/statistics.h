#pragma once

#include <ATen/core/Tensor.h>

namespace dpcheck {

// Entries that are not finite stay out of the norms. Mask values from 1e30 on count as infinite, since
// `finfo(dtype).min` differs between precisions.
struct ErrorStatistics {
  double norm_l2 = 0;  // of the reference
  double norm_max = 0;
  double error_l2 = 0;
  double error_max = 0;
  int64_t reference_nans = 0;
  int64_t unmatched = 0;  // NaN or infinite in one and not so in the other
};

// For two tensors of the same shape on the same device, of any real dtypes and strides. It copies neither, and on a GPU
// it runs on the current stream and waits for it.
ErrorStatistics error_statistics(const at::Tensor& reference, const at::Tensor& candidate);

}  // namespace dpcheck
