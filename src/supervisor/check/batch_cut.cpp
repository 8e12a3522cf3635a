#include "supervisor/check/batch_cut.h"

#include <algorithm>
#include <numeric>

#include "supervisor/judge/derived.h"

namespace dpcheck {
namespace {

// Lengths are listed first among the keys. In a batch that has none, the first key may be its labels.
const RowKey* length_key(const BatchSummary& batch, const Description& description) {
  if (batch.keys.empty() || std::ssize(batch.keys.front().values) != batch.rows) return nullptr;
  const auto [least, most] = std::ranges::minmax(batch.keys.front().values);
  return description.has_collate || (least > 0 && most <= batch.max_length) ? &batch.keys.front() : nullptr;
}

// Shrinking only drops rows, so those that it kept come in the same order.
std::vector<int> places_kept(const std::vector<int>& rows, const std::vector<int>& kept) {
  std::vector<int> places;
  for (int place = 0; place < std::ssize(rows) && places.size() < kept.size(); ++place) {
    if (rows[place] == kept[places.size()]) places.push_back(place);
  }
  return places.size() == kept.size() ? places : std::vector<int>();
}

}  // namespace

BatchCut cut_of(const Finding& finding, const TrialRun& run, const Description& description) {
  const Trial& trial = finding.trial;
  const auto recipe = std::ranges::find_if(trial.batches, [&](const BatchRecipe& batch) {
    return batch.index == finding.batch && batch.derived == finding.derived;
  });
  if (trial.wrapping == Wrapping::whole || recipe == trial.batches.end()) return {};
  BatchCut cut{shard_rows(run, static_cast<int>(recipe - trial.batches.begin()))};

  // The user's `shard` deals rows as it likes.
  const bool in_order = !trial.has_ranks() || !description.has_shard;
  const std::vector<int> rows = rows_of(*recipe, description);
  const BatchSummary* summary = summary_of(recipe->index, description);
  if (!in_order || summary == nullptr || std::reduce(cut.shard_rows.begin(), cut.shard_rows.end()) != std::ssize(rows))
    return cut;
  if (!finding.smallest.empty() && finding.smallest.back().index == recipe->index)
    cut.kept = places_kept(rows, finding.smallest.back().rows);

  const RowKey* key = length_key(*summary, description);
  if (key == nullptr || std::ranges::any_of(rows, [&](int row) { return row < 0 || row >= summary->rows; })) return cut;
  const int64_t limit = recipe->max_length > 0 && !description.has_collate ? recipe->max_length : INT64_MAX;
  cut.measure = key->name;
  cut.lengths.reserve(rows.size());
  for (const int row : rows)
    cut.lengths.push_back(std::min((key->values[row] + recipe->stride - 1) / recipe->stride, limit));
  return cut;
}

}  // namespace dpcheck
