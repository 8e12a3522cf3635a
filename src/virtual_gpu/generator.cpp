#include "virtual_gpu/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "virtual_gpu/devices.h"

namespace dpcheck::virtual_gpu {
namespace {

constexpr uint64_t offset_step = 4;  // CUDA's offsets are multiples of this

// SplitMix64's finaliser, so that neighbouring seeds and offsets give unrelated streams.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

class DeviceGenerator final : public c10::GeneratorImpl {
 public:
  explicit DeviceGenerator(c10::DeviceIndex device)
      : GeneratorImpl({c10::kCUDA, device}, c10::DispatchKeySet(c10::DispatchKey::CUDA)) {}

  uint64_t next_host_seed() { return scramble(scramble(seed_) + offset_.fetch_add(offset_step) + 1); }

  uint64_t current_seed() const override { return seed_; }
  void set_current_seed(uint64_t seed) override {
    seed_ = seed;
    offset_ = 0;
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return seed_;
  }
  uint64_t get_offset() const override { return offset_; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % offset_step == 0, "offset must be a multiple of 4");
    offset_ = offset;
  }

  // The same 16 bytes as CUDA's, so that a checkpoint written on a real GPU loads.
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const State state{seed_, offset_};
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state.data(), sizeof state);
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    State state{};
    const auto size = static_cast<size_t>(bytes.numel());
    TORCH_CHECK(size == sizeof state || size == sizeof state[0], "RNG state is wrong size");
    std::memcpy(state.data(), bytes.data(), size);
    set_current_seed(state[0]);
    set_offset(state[1]);
  }

 private:
  using State = std::array<uint64_t, 2>;

  DeviceGenerator* clone_impl() const override {
    auto* copy = new DeviceGenerator(device().index());
    copy->seed_ = seed_.load();
    copy->offset_ = offset_.load();
    return copy;
  }

  std::atomic<uint64_t> seed_ = c10::default_rng_seed_val;
  std::atomic<uint64_t> offset_ = 0;
};

c10::DeviceIndex or_current(c10::DeviceIndex device) { return device < 0 ? current_device().index() : device; }

}  // namespace

const at::Generator& default_generator(c10::DeviceIndex device) {
  static const auto* const defaults = [] {
    auto* all = new std::vector<at::Generator>(max_devices);
    for (int index = 0; index < max_devices; ++index)
      (*all)[index] = new_generator(static_cast<c10::DeviceIndex>(index));
    return all;
  }();
  return defaults->at(or_current(device));
}

at::Generator new_generator(c10::DeviceIndex device) { return at::make_generator<DeviceGenerator>(or_current(device)); }

at::Generator draw_host_generator(const at::Generator& generator) {
  TORCH_CHECK(generator.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
              generator.device().type(), "'");
  return at::detail::createCPUGenerator(generator.get<DeviceGenerator>()->next_host_seed());
}

}  // namespace dpcheck::virtual_gpu
