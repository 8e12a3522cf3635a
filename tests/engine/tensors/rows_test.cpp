#include "engine/tensors/rows.h"

#include "engine/tensors/tree.h"
#include "tensors.h"

namespace dpcheck {
namespace {

TEST(Rows, AreTheSizeThatMostPartsHave) {
  EXPECT_EQ(count_rows(Value::tuple(numbered({6, 9}), numbered({6}), numbered({9, 9}), at::ones({}), 3), 0), 6);
  EXPECT_EQ(count_rows(Value::tuple(numbered({9, 6}), numbered({6})), 1), 6);
  EXPECT_EQ(count_rows(Value::tuple(std::vector{numbered({1}), numbered({4}), numbered({2})}), 0), 3);
  EXPECT_EQ(count_rows(std::vector{numbered({6, 9}), numbered({6})}, 0), 6);
}

TEST(Rows, ATieIsNotGuessed) {
  EXPECT_EQ(count_rows(Value::tuple(numbered({9, 6}), numbered({6})), 0), 0);
  EXPECT_EQ(count_rows(Value::tuple(3), 0), 0);
}

TEST(Rows, AreTakenFromEveryTensorAlike) {
  for_seeds(200, [](Dice& dice) {
    const int axis = dice.between(0, 1);
    const int rows = dice.between(4, 12);  // more than any list has items
    const Value batch = random_tree(dice, rows, axis);
    Integers picked(dice.between(1, 9));
    for (int64_t& row : picked) row = dice.between(0, rows - 1);
    EXPECT_EQ(count_rows(batch, axis), rows);
    EXPECT_TRUE(same(take_rows(batch, axis, rows, picked), map_tensors(batch, [&](const at::Tensor& tensor) {
                       return tensor.index_select(axis, integers(picked));
                     })));
  });
}

TEST(Rows, ListsAndPackedSequencesAreCutAndTheRestIsKept) {
  const std::vector rows{reals({1}), reals({2, 3, 4}), reals({5, 6})};
  const std::vector kept{rows[2], rows[1]};
  EXPECT_TRUE(same(take_rows(Value::tuple(Integers{1, 3, 2}, rows, packed(rows), numbered({5}), 7), 0, 3, {2, 1}),
                   Value::tuple(Integers{2, 3}, kept, packed(kept), numbered({5}), 7)));
}

TEST(Rows, PackingPutsTimeFirstAndTheLongestRowFirst) {
  const std::vector rows{reals({1}), reals({2, 3, 4}), reals({5, 6})};
  EXPECT_TRUE(same(packed(rows)[0], reals({2, 5, 1, 3, 6, 4})));
  EXPECT_EQ(to_vector(packed(rows)[1].tensor), (Integers{3, 2, 1}));
  EXPECT_TRUE(same(unpack_rows(packed(rows)), rows));
}

TEST(Rows, KeysPutLengthsFirstAndLeaveOutWhatNeverDiffers) {
  const Value batch = Value::dict({{"tokens", integers({7, 7, 0, 7, 0, 0}).view({2, 3})},
                                   {"labels", integers({0, 0})},
                                   {"lengths", integers({2, 1})}});
  const std::vector<RowKey> keys = row_keys(batch, 0);
  ASSERT_EQ(keys.size(), 2);
  EXPECT_EQ(keys[0].name, "batch[\"lengths\"]");
  EXPECT_EQ(keys[1].values, (Integers{2, 1}));
}

TEST(Rows, ShorteningCutsTimeAndLengthsTogether) {
  const Value batch = Value::tuple(numbered({3, 5}), integers({5, 1, 3}), integers({4, 0, 3}));
  EXPECT_TRUE(
      same(shorten(batch, 0, 2), Value::tuple(numbered({3, 5}).narrow(1, 0, 2), integers({2, 1, 2}), batch[2])));
}

TEST(Rows, ThinningKeepsLengthsApart) {
  const Value batch = Value::tuple(numbered({3, 8}), integers({8, 1, 5}), integers({4, 0, 3}));
  EXPECT_TRUE(same(thin(batch, 0, 2), Value::tuple(numbered({3, 8}).slice(1, 0, 8, 2), integers({4, 1, 3}), batch[2])));
}

TEST(Rows, PositionsAreTokensFramesOrPiecesOfAPicture) {
  const at::Tensor labels = integers({0, 1});
  EXPECT_EQ(count_positions(Value::tuple(at::zeros({2, 70}, at::kLong), labels), 0), 70);
  EXPECT_EQ(count_positions(Value::tuple(at::zeros({70, 2, 5}), labels), 1), 70);
  EXPECT_EQ(count_positions(Value::tuple(at::zeros({2, 700}), labels), 0), 1);
  EXPECT_EQ(count_positions(Value::tuple(at::zeros({2, 3, 64, 64}), labels), 0), 12);
}

TEST(Paths, ReadAsTheUserWouldWriteThem) {
  const Value track = of_kind(Value::Kind::object, Value::dict({{"points", Value::tuple(1, 2)}}));
  const Value arguments = Value::dict({{"ticket", Value::dict({{"track", track}})}});
  const Value* found = find(arguments, "ticket[\"track\"].points[1]");
  ASSERT_NE(found, nullptr);
  EXPECT_EQ(found->number, 2);
  EXPECT_EQ(find(arguments, "track"), nullptr);
}

}  // namespace
}  // namespace dpcheck
