#include "engine/run/batches.h"

#include <ATen/ATen.h>

#include <array>
#include <chrono>
#include <numeric>

#include "engine/tensors/digest.h"
#include "engine/tensors/rows.h"
#include "engine/tensors/tree.h"

namespace dpcheck {
namespace {

constexpr int kMostScanned = 1000;
constexpr std::chrono::seconds kScanTime{5};

uint64_t digest_of(const Value& batch) {
  uint64_t mixed = 0;
  visit(batch, "", [&](const Value& value, const std::string& /*path*/) {
    mixed = mix_digests(mixed, value.has_tensor() ? digest(value.tensor) : std::hash<double>()(value.number));
  });
  return mixed;
}

int64_t padded_size(const RawBatch& batch) {
  if (batch.examples == 0) return count_elements(batch.value);
  int64_t widest = 0;
  for (const Value& example : batch.value.items) widest = std::max(widest, count_elements(example));
  return widest * batch.examples;
}

// Batches of one shape still differ in their lengths.
int64_t filled_size(const RawBatch& batch, int64_t axis) {
  const int64_t elements = count_elements(batch.value);
  return batch.examples > 0 ? elements
                            : static_cast<int64_t>(static_cast<double>(elements) * filled_share(batch.value, axis));
}

std::vector<int64_t> rows_of_part(std::vector<int64_t> rows, Part part) {
  const size_t each = rows.size() / part.count;
  return {rows.begin() + static_cast<ptrdiff_t>(each * part.index),
          rows.begin() + static_cast<ptrdiff_t>(each * (part.index + 1))};
}

}  // namespace

void Batches::read(int steps, bool scan, Description& description) {
  has_shard_ = description.has_shard;
  int count = 0;
  // Packed data costs by its entries, and padded data by its widest row, so the largest by each measure is kept.
  std::array<std::pair<int64_t, int>, 2> largest{{{-1, 0}, {-1, 0}}};
  auto deadline = std::chrono::steady_clock::time_point::max();
  adapter_.read_batches(seed_, [&](const RawBatch& batch) {
    const std::array sizes{padded_size(batch), filled_size(batch, adapter_.batch_axis())};
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] > largest[i].first) largest[i] = {sizes[i], count};
    }
    const auto is_wanted = [&](int index) {
      return index < steps || index == largest[0].second || index == largest[1].second;
    };
    std::erase_if(kept_, [&](const auto& entry) { return !is_wanted(entry.first); });
    // A generator may fill the same tensor again for its next batch.
    if (is_wanted(count)) kept_[count] = {adapter_.fresh_copy(batch.value), batch.examples};
    if (++count == steps) deadline = std::chrono::steady_clock::now() + kScanTime;
    return count < steps || (scan && count < kMostScanned && std::chrono::steady_clock::now() < deadline);
  });
  if (count == 0) throw BadScenario("`batches` gave no batch");
  description.batches_scanned = count;
  for (const auto& [index, batch] : kept_) {
    description.batches.push_back(summarise(index));
    if (index < steps) description.digest = mix_digests(description.digest, digest_of(batch.value));
  }
}

const RawBatch& Batches::raw(int index) {
  if (!kept_.contains(index)) {
    int count = 0;
    adapter_.read_batches(seed_, [&](RawBatch batch) {
      if (count == index) kept_[index] = std::move(batch);
      return count++ < index;
    });
  }
  if (!kept_.contains(index)) throw CannotCheck("the scenario has no batch " + std::to_string(index));
  return kept_.at(index);
}

Value Batches::whole(const RawBatch& batch) {
  const Value copy = adapter_.fresh_copy(batch.value);
  return batch.examples > 0 ? adapter_.collate(copy) : copy;
}

BatchSummary Batches::summarise(int index) {
  const RawBatch& source = raw(index);
  const Value batch = whole(source);
  const int64_t axis = adapter_.batch_axis();
  const int64_t rows = source.examples > 0 ? source.examples : count_rows(batch, axis);
  BatchSummary summary{index, static_cast<int>(rows), count_elements(batch),
                       static_cast<int>(padded_length(batch, axis))};
  summary.positions = count_positions(batch, axis);
  if (source.examples == 0) {
    summary.keys = row_keys(batch, axis);
  } else {  // collating may reorder the rows, so only the examples themselves can be measured
    RowKey& sizes = summary.keys.emplace_back("size");
    for (const Value& example : source.value.items) sizes.values.push_back(count_elements(example));
  }
  return summary;
}

Value Batches::make(const BatchRecipe& recipe, Part part) {
  RawBatch source = raw(recipe.index);
  const int64_t axis = adapter_.batch_axis();
  // Before any rows are taken, so that every rank takes the same parts for lengths.
  if (recipe.stride > 1) source.value = thin(source.value, axis, recipe.stride);
  const bool own_shard = part.count > 1 && has_shard_ && !part.default_cut;
  const bool cuts_part = part.count > 1 && !own_shard;
  Value batch;
  if (recipe.rows.empty() && !cuts_part) {
    batch = whole(source);
  } else {
    batch = adapter_.fresh_copy(source.value);
    const int64_t count = source.examples > 0 ? source.examples : count_rows(batch, axis);
    std::vector<int64_t> rows(recipe.rows.begin(), recipe.rows.end());
    if (rows.empty()) rows = to_vector(at::arange(count));
    if (count == 0 || *std::ranges::max_element(rows) >= count || *std::ranges::min_element(rows) < 0) {
      throw CannotCheck("batch " + std::to_string(recipe.index) + " does not have the rows that were asked for");
    }
    if (cuts_part) rows = rows_of_part(rows, part);
    if (source.examples > 0) {
      std::vector<Value> examples;
      examples.reserve(rows.size());
      for (const int64_t row : rows) examples.push_back(batch[row]);
      batch = adapter_.collate(with_items(batch, std::move(examples)));
    } else {
      batch = take_rows(batch, axis, count, rows);
    }
  }
  if (recipe.max_length > 0) batch = shorten(batch, axis, recipe.max_length);
  return own_shard ? adapter_.shard(batch, part.index, part.count) : batch;
}

std::vector<uint64_t> Batches::row_digests(const Value& batch) const {
  constexpr int64_t kMostRows = 256;
  const int64_t axis = adapter_.batch_axis();
  const int64_t rows = count_rows(batch, axis);
  if (rows == 0 || rows > kMostRows) return {digest_of(batch)};
  std::vector<uint64_t> digests;
  digests.reserve(rows);
  for (int64_t row = 0; row < rows; ++row) digests.push_back(digest_of(take_rows(batch, axis, rows, {row})));
  return digests;
}

}  // namespace dpcheck
