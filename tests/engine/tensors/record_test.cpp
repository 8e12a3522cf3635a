#include "engine/tensors/record.h"

#include <algorithm>

#include "engine/tensors/digest.h"
#include "tensors.h"

namespace dpcheck {
namespace {

TEST(Record, KeepsNamesOrderDtypesAndValues) {
  const std::array dtypes{at::kDouble, at::kFloat, at::kHalf, at::kBFloat16, at::kLong,
                          at::kInt,    at::kShort, at::kChar, at::kByte,     at::kBool};
  for_seeds(50, [&](Dice& dice) {
    NamedTensors written;
    for (int left = dice.between(0, 12); left > 0; --left) {
      Integers shape(dice.between(0, 3));
      for (int64_t& size : shape) size = dice.between(0, 5);
      written.emplace_back("output[\"" + std::to_string(left) + "\"]", numbered(shape).to(dtypes[dice.between(0, 9)]));
    }
    const NamedTensors read = read_record(write_record(written));
    ASSERT_EQ(read.size(), written.size());
    for (size_t i = 0; i < read.size(); ++i) {
      EXPECT_EQ(read[i].first, written[i].first);
      EXPECT_TRUE(same(read[i].second, written[i].second));
    }
  });
}

TEST(Record, ASnapshotOutlivesChangesInPlace) {
  const at::Tensor live = numbered({2, 2});
  const at::Tensor taken = snapshot(live);
  live.zero_();
  EXPECT_TRUE(same(taken, numbered({2, 2})));
}

TEST(Record, ASnapshotIsDenseRealAndContiguous) {
  EXPECT_TRUE(snapshot(numbered({2, 3}).t()).is_contiguous());
  EXPECT_TRUE(same(snapshot(numbered({2, 3}).to_sparse()), numbered({2, 3})));
  EXPECT_TRUE(same(snapshot(at::complex(reals({1}), reals({2})).conj()), reals({1, -2}).view({1, 2})));
}

TEST(Record, ADigestSeesOneBitAndTheShapeButNoStrides) {
  const at::Tensor values = numbered({2, 3});
  EXPECT_EQ(digest(values), digest(values.t().contiguous().t()));
  EXPECT_NE(digest(values), digest(values.view({3, 2})));
  EXPECT_NE(digest(reals({1})), digest(reals({1 + 0x1p-52})));
}

}  // namespace
}  // namespace dpcheck
