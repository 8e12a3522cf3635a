#include "engine/parallel/scatter_gather.h"

#include "tensors.h"

namespace dpcheck {
namespace {

TEST(ScatterGather, GatherUndoesScatter) {
  for_seeds(200, [](Dice& dice) {
    const int axis = dice.between(0, 1);
    const Value batch = random_tree(dice, dice.between(1, 12), axis);
    EXPECT_TRUE(same(gather(scatter(batch, cpus(dice.between(1, 8)), axis), at::kCPU, axis), batch));
  });
}

TEST(ScatterGather, ShardsHaveTheSizesOfChunk) {
  EXPECT_EQ(chunk_sizes(9, 4), (Integers{3, 3, 3}));
  for (int rows = 1; rows <= 20; ++rows) {
    for (int parts = 1; parts <= 8; ++parts) {
      Integers sizes;
      for (const Value& shard : scatter(numbered({rows}), cpus(parts), 0)) sizes.push_back(shard.tensor.size(0));
      EXPECT_EQ(sizes, chunk_sizes(rows, parts)) << rows << " rows on " << parts;
    }
  }
}

TEST(ScatterGather, EachRowGetsItsOwnGradient) {
  for_seeds(20, [](Dice& dice) {
    const at::Tensor rows = numbered({dice.between(1, 9), 2}).requires_grad_();
    const at::Tensor weights = numbered(rows.sizes()) + 1;
    (gather(scatter(rows, cpus(dice.between(2, 4)), 0), at::kCPU, 0).tensor * weights).sum().backward();
    EXPECT_TRUE(same(rows.grad(), weights));
  });
}

TEST(ScatterGather, NumbersArraysAndObjectsAreCopiedWhole) {
  const Value whole = Value::tuple(Integers{3, 1}, of_kind(Value::Kind::array, numbered({2})),
                                   of_kind(Value::Kind::object, Value::dict({{"field", numbered({2})}})));
  const std::vector<Value> shards = scatter(whole, cpus(2), 0);
  ASSERT_EQ(shards.size(), 2);
  for (const Value& shard : shards) EXPECT_TRUE(same(shard, whole));
}

TEST(ScatterGather, TheShortestTensorDecidesHowManyShardsThereAre) {
  EXPECT_EQ(scatter(Value::tuple(numbered({8}), numbered({2})), cpus(4), 0).size(), 2);
}

TEST(ScatterGather, ScalarsCannotBeCutAndAreJoinedToAVector) {
  EXPECT_THROW(scatter(at::ones({}), cpus(2), 0), c10::Error);
  EXPECT_TRUE(same(gather({at::ones({}), at::ones({})}, at::kCPU, 0), at::ones({2})));
}

TEST(ScatterGather, OutputsThatDoNotMatchAreAnError) {
  EXPECT_THROW(gather({numbered({2, 3}), numbered({2, 4})}, at::kCPU, 0), c10::Error);
  EXPECT_THROW(gather({numbered({2, 3}), numbered({0})}, at::kCPU, 0), c10::Error);
  EXPECT_THROW(gather({numbered({2}), Value()}, at::kCPU, 0), c10::Error);
  EXPECT_THROW(gather({1, 2}, at::kCPU, 0), c10::Error);
}

}  // namespace
}  // namespace dpcheck
