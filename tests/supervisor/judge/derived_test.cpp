#include "supervisor/judge/derived.h"

#include <algorithm>

#include "support.h"

namespace dpcheck {
namespace {

BatchSummary random_summary(Dice& dice) {
  BatchSummary batch{.index = 3, .rows = dice.between(2, 20), .keys = {{"lengths"}, {"labels"}}};
  for (RowKey& key : batch.keys) {
    for (int row = 0; row < batch.rows; ++row) key.values.push_back(dice.between(1, 9));
  }
  return batch;
}

TEST(HardSplits, ReplicasMeetEveryAwkwardCount) {
  std::vector<size_t> counts;
  for (const BatchRecipe& recipe : hard_splits({.rows = 16}, StrategyKind::dp, 4)) counts.push_back(recipe.rows.size());
  EXPECT_EQ(counts, (std::vector<size_t>{7, 9, 3}));
}

TEST(HardSplits, OneShardGetsOnlyTheShortestRow) {
  const BatchSummary batch{.rows = 4, .keys = {{"lengths", {5, 1, 9, 3}}}};
  EXPECT_EQ(hard_splits(batch, StrategyKind::dp, 2).at(0).rows, (std::vector{2, 3, 1, 1}));
}

TEST(HardSplits, ABatchThatCannotBeCutHasNone) {
  EXPECT_TRUE(hard_splits({.rows = 0}, StrategyKind::dp, 2).empty());
  EXPECT_TRUE(hard_splits({.rows = 1}, StrategyKind::dp, 2).empty());
}

TEST(HardSplits, TheyHoldOnlyTheUsersRowsAndKeepTheLongest) {
  for_seeds(200, [](Dice& dice) {
    const BatchSummary batch = random_summary(dice);
    const std::vector<int64_t>& lengths = batch.keys[0].values;
    for (const BatchRecipe& recipe : hard_splits(batch, StrategyKind::dp, dice.between(2, 8))) {
      EXPECT_EQ(recipe.index, batch.index);
      ASSERT_NE(recipe.derived, "");
      int64_t longest = 0;
      for (const int row : recipe.rows) longest = std::max(longest, lengths.at(row));
      EXPECT_TRUE(longest == std::ranges::max(lengths) || contains(recipe.derived, "labels"));
    }
  });
}

TEST(HardSplits, RanksKeepAsManyRowsAsTheyHad) {
  for_seeds(200, [](Dice& dice) {
    const BatchSummary batch = random_summary(dice);
    const int ranks = dice.between(2, 8);
    const std::vector<BatchRecipe> recipes = hard_splits(batch, StrategyKind::ddp, ranks);
    EXPECT_EQ(recipes.empty(), batch.rows < ranks);
    for (const BatchRecipe& recipe : recipes) EXPECT_EQ(recipe.rows.size(), batch.rows / ranks * ranks);
  });
}

}  // namespace
}  // namespace dpcheck
