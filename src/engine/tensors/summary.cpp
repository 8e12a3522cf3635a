#include "engine/tensors/summary.h"

#include <ATen/ATen.h>

#include <cmath>
#include <cstring>

#include "engine/tensors/pieces.h"

namespace dpcheck {
namespace {

constexpr std::string_view kSummaryPrefix = "summary/";

}  // namespace

NamedTensors::value_type summarise(const std::string& name, const at::Tensor& reference, const at::Tensor& candidate) {
  const std::vector<at::Tensor> wanted = pieces_of(reference);
  const std::vector<at::Tensor> got = pieces_of(candidate);
  Summary summary{.dtype = candidate.scalar_type()};
  for (size_t i = 0; i < got.size(); ++i) {
    summary.statistics =
        joined(summary.statistics, is_on_real_gpu(candidate)
                                       ? error_statistics(piece_to_gpu(wanted[i], candidate.device()), got[i])
                                       : error_statistics(wanted[i], piece_to_host(got[i])));
  }
  const at::Tensor bytes = at::empty({sizeof summary}, at::kByte);
  std::memcpy(bytes.data_ptr(), &summary, sizeof summary);
  return {std::string(kSummaryPrefix) + name, bytes};
}

std::optional<Summary> read_summary(std::string& name, const at::Tensor& entry) {
  if (!name.starts_with(kSummaryPrefix) || entry.nbytes() != sizeof(Summary)) return std::nullopt;
  name.erase(0, kSummaryPrefix.size());
  Summary summary;
  std::memcpy(&summary, entry.const_data_ptr(), sizeof summary);
  return summary;
}

ErrorStatistics joined(const ErrorStatistics& first, const ErrorStatistics& second) {
  return {std::hypot(first.norm_l2, second.norm_l2),    std::max(first.norm_max, second.norm_max),
          std::hypot(first.error_l2, second.error_l2),  std::max(first.error_max, second.error_max),
          first.reference_nans + second.reference_nans, first.unmatched + second.unmatched};
}

}  // namespace dpcheck
