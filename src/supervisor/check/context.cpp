#include "supervisor/check/context.h"

namespace dpcheck {

// Some faults show only on the second step, so a lone batch runs twice.
std::vector<BatchRecipe> CheckContext::given_batches() const {
  if (!options.replayed.empty()) return options.replayed;
  std::vector<BatchRecipe> batches;
  for (const BatchSummary& batch : description().batches) batches.push_back({batch.index});
  if (batches.size() == 1) batches.push_back(batches.front());
  return batches;
}

}  // namespace dpcheck
