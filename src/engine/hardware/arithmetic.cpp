// The same sums again and again: a sound GPU gives the same bits each time, and nearly what the CPU gives.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/lstm_cell.h>
#include <ATen/ops/randn.h>
#include <fmt/format.h>

#include "engine/hardware/outcomes.h"
#include "engine/hardware/parts.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {
namespace {

using Operands = std::vector<at::Tensor>;

struct Exercise {
  std::string name;
  std::vector<std::vector<int64_t>> shapes;
  at::ScalarType dtype;
  at::Tensor (*compute)(const Operands&);
  int repeats;
  double tolerance;  // as a share of the largest result; many times what rounding does
};

at::Tensor multiply_matrices(const Operands& operands) { return operands[0].mm(operands[1]); }

at::Tensor run_lstm(const Operands& operands) {
  const at::TensorList all(operands);
  return std::get<0>(at::lstm(all[0], all.slice(1, 2), all.slice(3), /*has_biases=*/false, /*num_layers=*/1,
                              /*dropout=*/0, /*train=*/true, /*bidirectional=*/false, /*batch_first=*/false));
}

// Virtual GPUs compute a whole LSTM by way of the host, and only a cell by themselves.
at::Tensor run_lstm_cell(const Operands& operands) {
  return std::get<0>(at::lstm_cell(operands[0], {operands[1], operands[2]}, operands[3], operands[4]));
}

std::vector<Exercise> exercises_for(const Examine& request) {
  if (is_virtual(request)) {
    return {{"float32 GEMM", {{8, 8}, {8, 8}}, at::kFloat, multiply_matrices, 8192, 1e-4},
            {"float16 GEMM", {{8, 8}, {8, 8}}, at::kHalf, multiply_matrices, 256, 1e-2},
            {"LSTM cell", {{4, 8}, {4, 8}, {4, 8}, {32, 8}, {32, 8}}, at::kFloat, run_lstm_cell, 64, 1e-3}};
  }
  const std::vector<int64_t> square{1024, 1024}, steps{32, 64, 256}, state{1, 64, 256}, weights{1024, 256};
  return {{"float32 GEMM", {square, square}, at::kFloat, multiply_matrices, 8192, 1e-4},
          {"float16 GEMM", {square, square}, at::kHalf, multiply_matrices, 8192, 1e-2},
          {"cuDNN LSTM", {steps, state, state, weights, weights}, at::kFloat, run_lstm, 512, 1e-3}};
}

HardwareTest run_exercise(const Exercise& exercise, int device, int64_t seed, double seconds) {
  const HardwareTest test{.name = exercise.name, .device = device};
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  Operands exact, on_gpu;
  bool arrived = true;
  for (const std::vector<int64_t>& shape : exercise.shapes) {
    const at::Tensor operand = at::randn(shape, generator).div_(std::sqrt(shape.back())).to(exercise.dtype);
    const std::optional<at::Tensor> uploaded = upload_intact(operand, gpu_at(device));
    arrived = arrived && uploaded;
    on_gpu.push_back(uploaded ? *uploaded : operand.to(gpu_at(device)));
    exact.push_back(operand.to(at::kDouble));
  }

  const at::Tensor first = exercise.compute(on_gpu);
  const at::Tensor first_bits = first.view(at::kLong);
  const Stopwatch watch;
  int repeats = 0, different = 0;
  do {
    different += exercise.compute(on_gpu).view(at::kLong).equal(first_bits) ? 0 : 1;
  } while (++repeats < exercise.repeats && watch.seconds() < seconds);
  if (different > 0) {
    return blame_device(
        test, fmt::format("{} of {} repeats differed from the first, compared on the GPU itself", different, repeats));
  }
  if (!arrived) {
    return ended(
        test, HardwareTest::Status::warning,
        fmt::format("{} repeats were identical, but damaged copies prevent a comparison with the CPU", repeats));
  }

  const at::Tensor truth = exercise.compute(exact);
  const auto error = read_back(first).to(at::kDouble).sub(truth).abs().max().div(truth.abs().max()).item<double>();
  if (!(error <= exercise.tolerance)) {
    return blame_device(test, fmt::format("every result is {:.1e} away from the CPU's, where {:.0e} is allowed", error,
                                          exercise.tolerance));
  }
  return ended(test, HardwareTest::Status::ok,
               fmt::format("{} identical repeats, {:.0e} from the CPU", repeats, error));
}

}  // namespace

std::vector<HardwareTest> probe_arithmetic(const Examine& request, int device) {
  const std::vector<Exercise> exercises = exercises_for(request);
  std::vector<HardwareTest> tests;
  tests.reserve(exercises.size());
  for (const Exercise& exercise : exercises)
    tests.push_back(run_exercise(exercise, device, request.seed, request.seconds / std::ssize(exercises)));
  return tests;
}

}  // namespace dpcheck
