#include "supervisor/judge/tables.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "supervisor/judge/figures.h"

namespace dpcheck {
namespace {

std::optional<double> number_in(const std::string& cell) {
  char* end = nullptr;
  const double value = std::strtod(cell.c_str(), &end);
  return !cell.empty() && *end == '\0' && !std::isnan(value) ? std::optional(value) : std::nullopt;
}

bool cells_agree(const std::string& one, const std::string& other) {
  return one == other || (number_in(one) && number_in(other) && numbers_agree(one, other));
}

bool rows_agree(const TableRow& one, const TableRow& other) { return std::ranges::equal(one, other, cells_agree); }

const std::string& cell_at(const TableRow& row, size_t column) {
  static const std::string none;
  return column < row.size() ? row[column] : none;
}

TableRow column_of(const Table& table, size_t column) {
  TableRow cells;
  for (const TableRow& row : table) cells.push_back(cell_at(row, column));
  return cells;
}

Table select_columns(const Table& table, const std::vector<size_t>& columns) {
  Table chosen;
  for (const TableRow& row : table) {
    TableRow& cells = chosen.emplace_back();
    for (const size_t column : columns) cells.push_back(cell_at(row, column));
  }
  return chosen;
}

Table sorted_rows(Table table) {
  const auto before = [](const std::string& one, const std::string& other) {
    return std::pair(number_in(one), number_in(one) ? "" : one) <
           std::pair(number_in(other), number_in(other) ? "" : other);
  };
  std::ranges::sort(table, [&](const TableRow& one, const TableRow& other) {
    return std::ranges::lexicographical_compare(one, other, before);
  });
  return table;
}

// A column that says something of the run, such as the rank or the batch, has other values on several GPUs.
std::vector<size_t> key_columns(const Table& wanted, const Table& got, const Columns& columns) {
  std::vector<size_t> keys;
  std::optional<size_t> unique;
  for (const size_t column : columns.steady) {
    const TableRow ours = column_of(wanted, column);
    const TableRow theirs = column_of(got, column);
    const std::set<std::string> values(ours.begin(), ours.end());
    // A heading and one value under it are no key.
    if (values.size() <= 2 && std::ranges::count(ours, ours.back()) + 1 >= std::ssize(ours)) continue;
    if (values != std::set(theirs.begin(), theirs.end())) continue;
    // A column that was reordered with its rows is surely a key. One that kept its order may be just a row number.
    if (values.size() == ours.size() && (!unique || ours != theirs)) unique = column;
    keys.push_back(column);
  }
  return unique ? std::vector{*unique} : keys;
}

std::string describe_row(const TableRow& row) {
  return fmt::format("`{:.80}`", fmt::format("{}", fmt::join(row, ", ")));
}

}  // namespace

bool tables_agree(const Table& one, const Table& other) { return std::ranges::equal(one, other, rows_agree); }

Columns classify_columns(const Table& plain, const Table& again, const Table& scrambled) {
  Columns columns;
  if (plain.empty() || plain.size() != again.size()) return columns;
  const size_t width = std::ranges::max_element(plain, {}, &TableRow::size)->size();
  size_t most_moved = 0;
  for (size_t column = 0; column < width; ++column) {
    const TableRow own = column_of(plain, column);
    const TableRow other = column_of(scrambled, column);
    if (own != column_of(again, column)) continue;
    (own == other ? columns.steady : columns.results).push_back(column);
    size_t moved = 0;
    for (size_t row = 0; row < own.size(); ++row) moved += row >= other.size() || own[row] != other[row] ? 1 : 0;
    most_moved = std::max(most_moved, moved);
  }
  if (8 * most_moved < plain.size() || most_moved < 3) columns.results.clear();
  return columns;
}

std::optional<TableDifference> compare_tables(const Table& wanted, const Table& got, const Columns& columns,
                                              bool has_order) {
  using enum TableDifference::Kind;
  if (got.size() != wanted.size()) {
    return TableDifference{got.size() < wanted.size() ? missing_rows : extra_rows, false,
                           fmt::format("it has {} rows, and on one GPU {}", got.size(), wanted.size())};
  }
  std::vector<size_t> compared = key_columns(wanted, got, columns);
  // Row numbers are no keys where the rows' order varies.
  if (!has_order && compared.size() == 1 && column_of(wanted, compared[0]) == column_of(got, compared[0]))
    compared.clear();
  const bool has_keys = !compared.empty();
  compared.insert(compared.end(), columns.results.begin(), columns.results.end());
  Table ours = select_columns(wanted, compared);
  Table theirs = select_columns(got, compared);
  if (has_keys || !has_order) std::tie(ours, theirs) = std::pair(sorted_rows(ours), sorted_rows(theirs));
  const auto [own, other] = std::ranges::mismatch(ours, theirs, rows_agree);
  if (own == ours.end()) return std::nullopt;
  const bool is_permuted = tables_agree(sorted_rows(select_columns(wanted, columns.results)),
                                        sorted_rows(select_columns(got, columns.results)));
  return TableDifference{is_permuted ? order : values, has_keys,
                         fmt::format("it has {} where one GPU has {}", describe_row(*other), describe_row(*own))};
}

}  // namespace dpcheck
