#include "supervisor/judge/tables.h"

#include <gtest/gtest.h>

namespace dpcheck {
namespace {

const Table kNumbered{{"0", "a", "0.100"}, {"1", "b", "0.200"}, {"2", "c", "0.300"}, {"3", "d", "0.400"}};
const Columns kLastMoves{{2}, {0, 1}};

TEST(Tables, RowsThatCarryTheirKeysMayBeNumberedAnew) {
  const Table by_rank{{"0", "a", "0.100"}, {"1", "c", "0.300"}, {"2", "b", "0.200"}, {"3", "d", "0.400"}};
  EXPECT_FALSE(compare_tables(kNumbered, by_rank, kLastMoves, true));
}

TEST(Tables, ResultsBesideTheWrongKeysDiffer) {
  const Table by_rank{{"0", "a", "0.100"}, {"1", "b", "0.300"}, {"2", "c", "0.200"}, {"3", "d", "0.400"}};
  const TableDifference difference = compare_tables(kNumbered, by_rank, kLastMoves, true).value_or(TableDifference());
  EXPECT_EQ(difference.kind, TableDifference::Kind::order);
  EXPECT_TRUE(difference.has_keys);
}

TEST(Tables, AColumnThatDiffersBetweenTwoRunsIsNeverCompared) {
  const auto with = [](const std::string& time, const std::string& sign) {
    Table table = kNumbered;
    for (TableRow& row : table) row = {time, row[1], sign + row[2]};
    return table;
  };
  const Columns columns = classify_columns(with("1", ""), with("2", ""), with("3", "-"));
  EXPECT_EQ(columns.results, std::vector<size_t>{2});
  EXPECT_EQ(columns.steady, std::vector<size_t>{1});
}

}  // namespace
}  // namespace dpcheck
