#include "supervisor/judge/ranks.h"

#include <algorithm>
#include <set>

namespace dpcheck {
namespace {

// Most of a rank's rows are on another rank too, and not because the batch repeats them.
bool shares_rows(const StepSummary& first, const StepSummary& second, const StepSummary& whole) {
  const auto shared = std::ranges::count_if(first.row_digests, [&](uint64_t row) {
    return std::ranges::count(second.row_digests, row) > 0 && std::ranges::count(whole.row_digests, row) == 1;
  });
  return 2 * shared > std::ssize(first.row_digests);
}

}  // namespace

std::optional<Desync> find_desync(const TrialRun& run) {
  for (size_t step = 0; !run.ranks.empty() && step < run.ranks[0].steps.size(); ++step) {
    for (size_t rank = 1; rank < run.ranks.size() && step < run.ranks[rank].steps.size(); ++rank) {
      if (run.failure && static_cast<int>(step) >= run.failure->step) return std::nullopt;
      std::vector<std::pair<std::string, uint64_t>> unlike;
      std::ranges::set_symmetric_difference(run.ranks[0].steps[step].digests, run.ranks[rank].steps[step].digests,
                                            std::back_inserter(unlike));
      if (unlike.empty()) continue;
      std::set<std::string> names;
      for (const auto& [name, digest] : unlike) names.insert(name);
      return Desync{static_cast<int>(step), static_cast<int>(rank), {names.begin(), names.end()}};
    }
  }
  return std::nullopt;
}

std::optional<int> find_duplicate_rows(const TrialRun& run, const TrialRun& whole) {
  if (run.ranks.size() < 2 || whole.ranks.size() != 1) return std::nullopt;
  const size_t steps = std::min({run.ranks[0].steps.size(), run.ranks[1].steps.size(), whole.ranks[0].steps.size()});
  for (size_t step = 0; step < steps; ++step) {
    if (shares_rows(run.ranks[0].steps[step], run.ranks[1].steps[step], whole.ranks[0].steps[step]))
      return static_cast<int>(step);
  }
  return std::nullopt;
}

}  // namespace dpcheck
