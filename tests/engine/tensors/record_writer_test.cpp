#include "engine/tensors/record_writer.h"

#include <unistd.h>

#include "engine/tensors/compare.h"
#include "tensors.h"

namespace dpcheck {
namespace {

Descriptor recorded(const NamedTensors& tensors, const NamedTensors& reference = {}) {
  RecordWriter writer;
  writer.hold_against(reference);
  for (const auto& [name, tensor] : tensors) writer.add(name, tensor);
  return writer.finish();
}

// More than one piece, and not a whole number of them.
at::Tensor large_tensor() { return numbered({3, 1'000'003}).sin(); }

TEST(RecordWriter, KeepsLargeAndSmallTensorsInOrder) {
  const NamedTensors given{{"odd bytes", integers({1, 2, 3}).to(at::kByte)},
                           {"large", large_tensor()},
                           {"strided", large_tensor().t()},
                           {"last", reals({4})}};
  const NamedTensors read = read_record(recorded(given));
  ASSERT_EQ(read.size(), given.size());
  for (size_t i = 0; i < given.size(); ++i) {
    EXPECT_EQ(read[i].first, given[i].first);
    EXPECT_TRUE(read[i].second.equal(given[i].second));
  }
}

TEST(RecordWriter, StatisticsInPlaceOfATensorGiveTheSameErrors) {
  const std::string name = record_name(0, TensorRole::gradient, "weight");
  const NamedTensors reference{{name, large_tensor()}};
  const at::Tensor off = large_tensor().to(at::kFloat);
  off[2][-1] += 0.5;
  off[0][7] = std::nan("");
  const Descriptor summarised = recorded({{name, off}}, reference);
  EXPECT_LT(lseek(summarised.get(), 0, SEEK_END), 1000);

  const TensorError wanted = compare_records({reference, {{name, off}}}, {}).at(0);
  const TensorError got = compare_records({reference, read_record(summarised)}, {}).at(0);
  EXPECT_NEAR(got.error_max, 0.5, 1e-6);
  EXPECT_NEAR(got.error_l2, wanted.error_l2, 1e-12);
  EXPECT_NEAR(got.norm_l2, wanted.norm_l2, 1e-7);
  EXPECT_EQ(got.mismatch, TensorError::Mismatch::not_finite);
  EXPECT_EQ(std::tie(got.name, got.elements, got.detail), std::tie(wanted.name, wanted.elements, wanted.detail));
}

TEST(RecordWriter, ShapeAndDtypeOfALargeTensorStillCount) {
  const std::string name = record_name(0, TensorRole::output, "output");
  const NamedTensors reference{{name, large_tensor()}};
  const auto mismatch = [&](const at::Tensor& tensor) {
    return compare_records({reference, read_record(recorded({{name, tensor}}, reference))}, {.same_dtypes = true})
        .at(0)
        .mismatch;
  };
  EXPECT_EQ(mismatch(large_tensor()), TensorError::Mismatch::none);
  EXPECT_EQ(mismatch(large_tensor().to(at::kFloat)), TensorError::Mismatch::dtype);
  EXPECT_EQ(mismatch(large_tensor().view({-1, 3})), TensorError::Mismatch::shape);
}

TEST(RecordWriter, KeepsTheValuesOfAGradientSample) {
  const NamedTensors sample{{gradient_sample_name(0), large_tensor()}};
  EXPECT_TRUE(read_record(recorded(sample, sample)).at(0).second.equal(large_tensor()));
}

}  // namespace
}  // namespace dpcheck
