// Tables of results that a script has saved, and how two of them differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace dpcheck {

using TableRow = std::vector<std::string>;
using Table = std::vector<TableRow>;

// What three runs on one GPU show of a table: a plain one, the same again, and one with other weights.
struct Columns {
  std::vector<size_t> results;  // they move with the weights
  std::vector<size_t> steady;   // they are the same in all three. The rest, such as times, are never compared.
};

// A table in which only a few rows depend on the weights is a log, and has no result columns.
Columns classify_columns(const Table& plain, const Table& again, const Table& scrambled);

struct TableDifference {
  enum class Kind { missing_rows, extra_rows, order, values };
  Kind kind = Kind::values;
  bool has_keys = false;
  std::string example;
};

// Rows that carry keys may come in any order. With `has_order` false, so may all, and their numbers are no keys.
std::optional<TableDifference> compare_tables(const Table& wanted, const Table& got, const Columns& columns,
                                              bool has_order);

bool tables_agree(const Table& one, const Table& other);

}  // namespace dpcheck
