#include "supervisor/input/lengths_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "protocol/request.h"
#include "protocol/spelling.h"
#include "supervisor/input/text_file.h"

namespace dpcheck {
namespace {

constexpr size_t kMostBytes = size_t{64} << 20U;
constexpr size_t kMostLengths = 1'000'000;  // later ones would never be reached
constexpr int kMostLines = 2 * kMostLengths;
constexpr char kQuotedComma = '\x1F';

struct Row {
  int line = 0;
  std::vector<std::string> cells;
  bool says_total = false;
};

// A table's quoted text may hold what elsewhere separates cells or starts a comment.
void mask_quoted(std::string& line) {
  bool quoted = false;
  for (char& letter : line) {
    if (letter == '"') quoted = !quoted;
    if (quoted && letter == ',') letter = kQuotedComma;
    if (quoted && (letter == ';' || letter == '\t' || letter == '#')) letter = '?';
  }
}

std::vector<std::string> split_cells(std::string line) {
  mask_quoted(line);
  if (line == "\"\"") return {""};  // how a table of one column says that a value is missing
  if (!line.starts_with("#N/A")) line = line.substr(0, line.find('#'));
  std::erase_if(line, [](char letter) { return letter == '"' || letter == '[' || letter == ']'; });
  const bool has_separators = line.find_first_of(",;\t") != std::string::npos;
  std::ranges::replace_if(
      line, [&](char letter) { return letter == ';' || letter == '\t' || (letter == ' ' && !has_separators); }, ',');
  std::vector<std::string> cells;
  std::istringstream stream(line);
  for (std::string cell; cells.size() < kMostLengths && std::getline(stream, cell, ',');) {
    std::ranges::replace(cell, kQuotedComma, ',');
    cell.erase(0, cell.find_first_not_of(' '));
    cell.erase(cell.find_last_not_of(' ') + 1);
    if (has_separators || !cell.empty()) cells.push_back(cell);
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// `1,700` counts, or it would be passed over as a title.
bool has_number(const Row& row) {
  return std::ranges::any_of(row.cells, [](std::string cell) {
    std::erase(cell, ',');
    return parse_number(cell).has_value();
  });
}

bool says_missing(const Row& row) {
  constexpr std::array kWords{"", "n/a", "#n/a", "na", "<na>", "nan", "null", "none", "-", "?"};
  return !row.cells.empty() && std::ranges::count(kWords, lower_case(row.cells.back())) > 0;
}

std::optional<size_t> length_column(const Row& header) {
  const auto named = std::ranges::find_if(header.cells, [](const std::string& cell) {
    const std::string name = lower_case(cell);
    return name == "length" || name == "lengths" || name == "len";
  });
  return named == header.cells.end() ? std::nullopt : std::optional<size_t>(named - header.cells.begin());
}

void require_one_cell(const Row& row) {
  if (row.cells.size() == 1) return;
  throw BadScenario(fmt::format("line {}: has {} values; give one length on each line, or head their column `length`",
                                row.line, row.cells.size()));
}

// A spreadsheet's last row may be the sum of the others.
void drop_total(std::vector<Row>& rows) {
  double sum = 0;
  for (const Row& row : rows) sum += parse_number(row.cells.front()).value_or(0);
  if (rows.size() > 1 && rows.back().says_total && parse_number(rows.back().cells.front()) == sum / 2) rows.pop_back();
}

}  // namespace

std::vector<std::string> read_lengths_file(const std::filesystem::path& path) {
  std::istringstream text(read_text_file(path, kMostBytes));
  std::vector<Row> rows;
  std::optional<size_t> column;
  int number = 0;
  for (std::string line; rows.size() < kMostLengths && std::getline(text, line);) {
    if (++number > kMostLines) throw BadScenario(fmt::format("has more than {} lines without a length", kMostLengths));
    Row row{number, split_cells(line)};
    // Titles come before the header. What follows it is data, with or without a number.
    if (rows.empty() && !has_number(row) && (length_column(row) || (!column && !says_missing(row)))) {
      column = length_column(row);
    } else if (!row.cells.empty()) {
      row.says_total = lower_case(row.cells.front()).ends_with("total") || lower_case(row.cells.front()) == "sum";
      if (column) row.cells = {*column < row.cells.size() ? row.cells[*column] : ""};
      if (!rows.empty()) {
        require_one_cell(rows.front());
        require_one_cell(row);
      }
      rows.push_back(std::move(row));
    }
  }
  if (rows.empty()) throw BadScenario("holds no lengths");
  drop_total(rows);

  std::vector<std::string> lengths;
  for (const auto& [line, cells, says_total] : rows) {
    for (const std::string& cell : cells) {
      const double length = parse_number(cell).value_or(0);
      if (length < 1 || length != std::floor(length))
        throw BadScenario(fmt::format("line {}: a length is a whole number from 1 on, not `{}`", line, cell));
      lengths.push_back(cell);
    }
  }
  return lengths;
}

}  // namespace dpcheck
