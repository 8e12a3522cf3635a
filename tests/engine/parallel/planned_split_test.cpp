#include "engine/parallel/planned_split.h"

#include "engine/parallel/scatter_gather.h"
#include "engine/tensors/tree.h"
#include "tensors.h"

namespace dpcheck {
namespace {

// The batch as a model that returns its arguments would give it back.
Value there_and_back(const Value& arguments, const SplitPlan& plan, int shards, int axis = 0) {
  const Split split = split_by_plan(arguments, plan, cpus(shards), axis);
  return join_by_plan(split.shards, split, plan, at::kCPU, axis);
}

TEST(PlannedSplit, TheEmptyPlanIsTheWrappers) {
  for_seeds(100, [](Dice& dice) {
    const int axis = dice.between(0, 1);
    const int rows = dice.between(1, 12);
    const Value arguments =
        Value::dict({{"x", numbered({rows, rows})}, {"rest", random_tree(dice, rows, axis)}, {"scale", 2}});
    const std::vector<c10::Device> devices = cpus(dice.between(2, 5));
    EXPECT_TRUE(same(split_by_plan(arguments, {"x"}, devices, axis).shards, scatter(arguments, devices, axis)));
  });
}

TEST(PlannedSplit, FillerNeverReachesTheOutput) {
  for_seeds(100, [](Dice& dice) {
    const int rows = dice.between(6, 12);
    const Value arguments =
        Value::dict({{"x", numbered({rows, rows})}, {"lengths", (at::arange(rows) + dice.between(0, 9)) % rows + 1}});
    for (const Filler filler : {Filler::pair, Filler::longest, Filler::whole}) {
      EXPECT_TRUE(same(there_and_back(arguments, {.filler = filler}, dice.between(2, 8)), arguments));
    }
  });
}

TEST(PlannedSplit, FillerKeepsTheRowsInOrder) {
  const Value arguments = Value::dict({{"x", numbered({5, 9})}, {"lengths", integers({9, 7, 5, 3, 1})}});
  const auto last_rows = [&](Filler filler) {
    return split_by_plan(arguments, {.filler = filler}, cpus(3), 0).layout.back().rows;
  };
  EXPECT_EQ(last_rows(Filler::pair), (Integers{4, 4}));
  EXPECT_EQ(last_rows(Filler::longest), (Integers{0, 4}));
  EXPECT_EQ(last_rows(Filler::whole), (Integers{4, 4, 4, 4, 4}));
}

TEST(PlannedSplit, EachCutHasAJoinThatUndoesIt) {
  for_seeds(100, [](Dice& dice) {
    const int rows = dice.between(2, 9);
    std::vector<at::Tensor> ragged(rows);
    for (int row = 0; row < rows; ++row) ragged[row] = numbered({dice.between(1, 5), 2}) + 100 * row;
    const Value arguments = Value::dict({{"x", numbered({rows})},
                                         {"state", numbered({2, rows, 3})},
                                         {"table", numbered({7})},
                                         {"list", ragged},
                                         {"packed", packed(ragged)}});
    SplitPlan plan{.rows_from = "x", .filler = dice.between(0, 1) == 0 ? Filler::none : Filler::pair};
    plan.cuts = {{"state", {.axis = 1}},
                 {"table", {Cut::How::share}},
                 {"list", {Cut::How::list}},
                 {"packed", {Cut::How::packed}}};
    plan.joins = {{"output[\"state\"]", {.axis = 1}},
                  {"output[\"table\"]", {Join::How::same}},
                  {"output[\"list\"]", {Join::How::list}},
                  {"output[\"packed\"]", {Join::How::packed}}};
    EXPECT_TRUE(same(there_and_back(arguments, plan, dice.between(2, 4)), arguments));
  });
}

TEST(PlannedSplit, RebasedIndicesFindTheSameEntriesOfAFlatTable) {
  for_seeds(100, [](Dice& dice) {
    Integers sizes(dice.between(2, 9));
    for (int64_t& size : sizes) size = dice.between(1, 4);
    const at::Tensor last = integers(sizes).cumsum(0) - 1;
    const at::Tensor table = numbered({last[-1].item<int64_t>() + 1}) * 3;
    const Numbering by_size{Numbering::Kind::counts, "sizes"};
    const SplitPlan plan{
        .rows_from = "sizes",
        .cuts = {{"table", {.how = Cut::How::table, .table = by_size}}, {"last", {.rebase = true, .target = by_size}}}};
    const Split split = split_by_plan(Value::dict({{"sizes", integers(sizes)}, {"table", table}, {"last", last}}), plan,
                                      cpus(dice.between(2, 4)), 0);
    std::vector<Value> outputs;
    outputs.reserve(split.shards.size());
    for (const Value& shard : split.shards) outputs.emplace_back(shard["table"].tensor.take(shard["last"].tensor));
    EXPECT_TRUE(same(join_by_plan(outputs, split, plan, at::kCPU, 0), table.take(last)));
  });
}

TEST(PlannedSplit, CountsOffsetsAndOwnersNumberATableAlike) {
  const Value guides = Value::dict(
      {{"counts", integers({2, 0, 3})}, {"offsets", integers({0, 2, 2, 5})}, {"owners", integers({0, 0, 2, 2, 2})}});
  const Integers starts{0, 2, 2, 5};
  EXPECT_EQ(row_starts({Numbering::Kind::counts, "counts"}, guides, 3), starts);
  EXPECT_EQ(row_starts({Numbering::Kind::offsets, "offsets"}, guides, 3), starts);
  EXPECT_EQ(row_starts({Numbering::Kind::owners, "owners"}, guides, 3), starts);
  EXPECT_EQ(row_starts({Numbering::Kind::offsets, "counts"}, guides, 3), Integers());
  EXPECT_EQ(row_starts({Numbering::Kind::counts, "absent"}, guides, 3), Integers());
}

TEST(PlannedSplit, APermutationAndARowCountBecomeTheShardsOwn) {
  const SplitPlan plan{.cuts = {{"order", {Cut::How::rank}}, {"rows", {Cut::How::row_count}}}};
  const Split split = split_by_plan(Value::dict({{"order", integers({4, 0, 3, 2, 1})}, {"rows", 5}}), plan, cpus(2), 0);
  EXPECT_EQ(to_vector(split.shards[0]["order"].tensor), (Integers{2, 0, 1}));
  EXPECT_EQ(split.shards[1]["rows"].number, 2);
}

TEST(PlannedSplit, RowsFlattenedBehindTimeAreInterleaved) {
  const at::Tensor by_time = numbered({3, 5});
  const Split split = split_by_plan(Value::dict({{"x", by_time}}), {}, cpus(2), 1);
  const std::vector<Value> outputs{split.shards[0]["x"].tensor.flatten(), split.shards[1]["x"].tensor.flatten()};
  EXPECT_TRUE(same(join_one(outputs, split, {Join::How::interleave}, at::kCPU), by_time.flatten()));
}

TEST(PlannedSplit, AWeightedMeanPassesOverAShardWithoutTargets) {
  const Split split = split_by_plan(Value::dict({{"targets", integers({1, 2, -100, -100, 6, -100})}}), {}, cpus(3), 0);
  const Join join{.how = Join::How::mean, .weights = Join::Weights::not_negative, .guide = "targets"};
  EXPECT_DOUBLE_EQ(join_one({reals({1.5}), reals({NAN}), reals({6})}, split, join, at::kCPU).tensor.item<double>(), 3);
}

}  // namespace
}  // namespace dpcheck
