// Virtual GPUs in a plain C++ process, which never loads libtorch_cuda. One file, since LibTorch's headers are slow.
#include <gtest/gtest.h>
#include <torch/cuda.h>
#include <torch/library.h>
#include <torch/nn/modules/rnn.h>
#include <torch/nn/utils/rnn.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "virtual_gpu/api.h"

namespace {

using torch::Tensor;

const torch::Device gpu0(torch::kCUDA, 0);
const torch::Device gpu1(torch::kCUDA, 1);

class VirtualGpu : public testing::Test {
  void SetUp() override {
    dpcheck_virtual_gpu_install(2);
    dpcheck_virtual_gpu_set_capacity(0);
    at::globalContext().setUserEnabledCuDNN(true);
    torch::manual_seed(0);
  }
  void TearDown() override { EXPECT_STREQ(dpcheck_virtual_gpu_take_refusal(), nullptr); }
};

TEST_F(VirtualGpu, CountCanChange) {
  EXPECT_TRUE(torch::cuda::is_available());
  EXPECT_THROW(torch::ones(1, torch::Device(torch::kCUDA, 2)), c10::Error);
  dpcheck_virtual_gpu_install(3);
  EXPECT_EQ(torch::cuda::device_count(), 3);
  EXPECT_EQ(torch::ones(1, torch::Device(torch::kCUDA, 2)).get_device(), 2);
  EXPECT_THROW(dpcheck_virtual_gpu_install(65), c10::ValueError);
}

TEST_F(VirtualGpu, OnlyACpuScalarMayCrossDevices) {
  const Tensor ones = torch::ones(2, gpu1);
  EXPECT_EQ((ones + torch::ones({})).sum().item<float>(), 4);
  EXPECT_THROW(ones + torch::ones(2), c10::Error);
  EXPECT_THROW(ones + torch::ones({}, gpu0), c10::Error);
}

template <class Layer>
void expect_packed_gradients_of_the_cpu(Layer layer) {
  const Tensor padded = torch::randn({4, 3, 5}, torch::kDouble);
  const auto gradient = [&](torch::Device device) {
    layer->zero_grad();
    layer->to(device, torch::kDouble);
    const auto packed = torch::nn::utils::rnn::pack_padded_sequence(padded.to(device), torch::tensor({2, 4, 1}),
                                                                    /*batch_first=*/false, /*enforce_sorted=*/false);
    const Tensor output = std::get<0>(layer->forward_with_packed_input(packed)).data();
    EXPECT_EQ(output.device(), device);
    output.square().sum().backward();
    return layer->parameters()[0].grad().cpu();
  };
  const Tensor expected = gradient(torch::kCPU);
  EXPECT_TRUE(gradient(gpu1).allclose(expected, 1e-12, 1e-12));
}

TEST_F(VirtualGpu, RecurrentLayersTakePackedSequences) {
  expect_packed_gradients_of_the_cpu(torch::nn::LSTM(torch::nn::LSTMOptions(5, 6).num_layers(2).bidirectional(true)));
  expect_packed_gradients_of_the_cpu(torch::nn::GRU(5, 6));
  expect_packed_gradients_of_the_cpu(torch::nn::RNN(5, 6));
}

TEST_F(VirtualGpu, BackwardInEvalModeFailsOnlyUnderCudnn) {
  torch::nn::GRU layer(2, 2);
  layer->to(gpu0);
  layer->eval();
  const auto step = [&] { std::get<0>(layer(torch::ones({1, 1, 2}, gpu0))).sum().backward(); };
  EXPECT_THROW(step(), c10::Error);
  at::globalContext().setUserEnabledCuDNN(false);
  EXPECT_NO_THROW(step());
}

TEST_F(VirtualGpu, CapacityLimitsEachDevice) {
  dpcheck_virtual_gpu_set_capacity(6000);
  dpcheck_virtual_gpu_reset_peak(1);
  const Tensor held = torch::empty(1024, gpu1);
  EXPECT_THROW(torch::empty(1024, gpu1), c10::OutOfMemoryError);
  EXPECT_NO_THROW(torch::empty(1024, gpu0));
  EXPECT_EQ(dpcheck_virtual_gpu_peak_bytes(1), 4096);
}

TEST_F(VirtualGpu, NativeKernelsLoadedLaterNeverRun) {
  torch::Library library(torch::Library::DEF, "extension", std::nullopt, __FILE__, __LINE__);
  const auto cuda_kernel = [](const Tensor& input) {
    ADD_FAILURE() << "a native CUDA kernel was given host memory";
    return input;
  };
  library.def("cuda_only(Tensor input) -> Tensor").impl("cuda_only", torch::kCUDA, cuda_kernel);
  library.def("both(Tensor input) -> Tensor").impl("both", torch::kCUDA, cuda_kernel);
  library.impl("both", torch::kCPU, [](const Tensor& input) { return input * 2; });
  const auto call = [](const char* name) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Tensor(const Tensor&)>().call(
        torch::ones(1, gpu1));
  };

  EXPECT_TRUE(call("extension::both").equal(torch::full(1, 2.0, gpu1)));
  EXPECT_THROW(call("extension::cuda_only"), c10::NotImplementedError);
  EXPECT_STREQ(dpcheck_virtual_gpu_take_refusal(), "the CUDA kernel of extension::cuda_only");
}

// Answers as if one other rank held the same values. Gloo itself runs in the Python tests.
class TwinBackend final : public c10d::Backend {
 public:
  TwinBackend() : Backend(0, 2) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<Tensor>& tensors,
                                           const c10d::AllreduceOptions& options) override {
    EXPECT_TRUE(tensors[0].is_cpu());
    EXPECT_EQ(options.reduceOp.op_, c10d::ReduceOp::SUM);
    tensors[0].mul_(2);
    const auto done = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    done->markCompleted(tensors);
    return c10d::Work::create_from_future(done);
  }
};

TEST_F(VirtualGpu, TheCudaBackendOfAGroupIsGivenHostTensors) {
  const auto group = c10::make_intrusive<c10d::ProcessGroup>(0, 2);
  group->setBackend(torch::kCUDA, c10d::ProcessGroup::GLOO, c10::make_intrusive<TwinBackend>());
  std::vector<Tensor> tensors{torch::ones(1, gpu1)};
  const auto work = group->allreduce(tensors);
  work->wait();
  EXPECT_EQ(tensors[0].item<float>(), 2);
  EXPECT_TRUE(work->getFuture()->value().toTensorVector()[0].is_same(tensors[0]));

  c10d::AllreduceOptions average;
  average.reduceOp = c10d::ReduceOp::AVG;
  group->allreduce(tensors, average)->wait();
  EXPECT_EQ(tensors[0].item<float>(), 2);
}

}  // namespace
