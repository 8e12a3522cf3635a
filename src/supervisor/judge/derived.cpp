#include "supervisor/judge/derived.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace dpcheck {
namespace {

std::vector<int> first_rows(int count) {
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

// Longest first, which is the one order that every packing accepts.
std::vector<int> descending(const RowKey& key) {
  std::vector<int> rows = first_rows(static_cast<int>(key.values.size()));
  std::ranges::stable_sort(rows, std::greater(), [&](int row) { return key.values[row]; });
  return rows;
}

}  // namespace

const BatchSummary* summary_of(int index, const Description& description) {
  const auto found = std::ranges::find(description.batches, index, &BatchSummary::index);
  return found == description.batches.end() ? nullptr : &*found;
}

std::vector<int> rows_of(const BatchRecipe& recipe, const Description& description) {
  const BatchSummary* summary = summary_of(recipe.index, description);
  return recipe.rows.empty() && summary != nullptr ? first_rows(summary->rows) : recipe.rows;
}

int length_of(const BatchRecipe& recipe, const Description& description) {
  const BatchSummary* summary = summary_of(recipe.index, description);
  if (recipe.max_length > 0 || summary == nullptr) return recipe.max_length;
  return (summary->max_length + recipe.stride - 1) / recipe.stride;
}

std::vector<int> some_rows(const BatchSummary& batch, int count) {
  std::vector<int> rows = batch.keys.empty() ? first_rows(batch.rows) : descending(batch.keys.front());
  rows = repeat_evenly(rows, count);
  std::ranges::sort(rows);
  return rows;
}

std::vector<int> repeat_evenly(const std::vector<int>& rows, int count) {
  std::vector<int> repeated(count);
  for (size_t i = 0; i < repeated.size(); ++i) repeated[i] = rows[i * rows.size() / count];
  return repeated;
}

bool has_small_shard(int rows, int gpus) { return rows - (rows + gpus - 1) / gpus * (gpus - 1) <= 1; }

std::vector<BatchRecipe> hard_splits(const BatchSummary& batch, StrategyKind strategy, int gpus, int most_rows) {
  constexpr size_t kMostKeys = 4;
  std::vector<BatchRecipe> recipes;
  const auto add = [&](const std::vector<int>& rows, const std::string& why) {
    if (std::ranges::count(recipes, rows, &BatchRecipe::rows) == 0) recipes.push_back({batch.index, rows, 0, why});
  };
  if (batch.rows < 2) return recipes;
  // Ranks may cut their rows again, into micro-batches, so they keep as many as they had.
  const int share = std::min(batch.rows, most_rows) / gpus;
  const int each = traits_of(strategy).deals_rows ? share : std::clamp(share, 2, 4);
  for (size_t i = 0; each > 0 && i < std::min(batch.keys.size(), kMostKeys); ++i) {
    const std::vector<int> order = descending(batch.keys[i]);
    std::vector<int> rows = repeat_evenly(order, each * (gpus - 1));
    if (i > 0) std::ranges::sort(rows);
    rows.insert(rows.end(), each, order.back());
    add(rows, fmt::format("a shard with only the least `{}`", batch.keys[i].name));
  }
  if (traits_of(strategy).deals_rows) return recipes;
  add(some_rows(batch, 2 * gpus - 1), "a shard of one row");
  add(some_rows(batch, 2 * gpus + 1), "rows that do not divide evenly");
  add(some_rows(batch, gpus - 1), "fewer rows than GPUs");
  return recipes;
}

}  // namespace dpcheck
