// The rows of a batch, whatever its containers.
#pragma once

#include <vector>

#include "dpcheck/value.h"
#include "protocol/source.h"

namespace dpcheck {

// The size that most of the batch's parts have along `axis`; 0 where there is no such size.
int64_t count_rows(const Value& batch, int64_t axis);

// Takes `picked` from every part that has `rows` rows, and keeps the other parts.
Value take_rows(const Value& batch, int64_t axis, int64_t rows, const std::vector<int64_t>& picked);

// Per-row numbers that tell rows apart: lengths, labels, counts of tokens or targets. Lengths come first.
std::vector<RowKey> row_keys(const Value& batch, int64_t axis);

// The width of the batch's time axis, or 0.
int64_t padded_length(const Value& batch, int64_t axis);

// Cuts the time axis down to `length`, and the lengths with it.
Value shorten(const Value& batch, int64_t axis, int64_t length);

// Keeps every `stride`-th position of the time axis, so that rows of different lengths still differ.
Value thin(const Value& batch, int64_t axis, int64_t stride);

// About how often a model uses each weight on one row: once for each token or frame, or each 1,024 entries.
int64_t count_positions(const Value& batch, int64_t axis);

// How much of the padded width the rows fill, going by their lengths. 1 if the batch has none.
double filled_share(const Value& batch, int64_t axis);

}  // namespace dpcheck
