#include "virtual_gpu/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <limits>
#include <memory>

#include "virtual_gpu/cards.h"
#include "virtual_gpu/devices.h"
#include "virtual_gpu/faults.h"
#include "virtual_gpu/history.h"
#include "virtual_gpu/shapes_only.h"
#include "virtual_gpu/versions.h"

namespace dpcheck::virtual_gpu {
namespace {

using c10::CachingDeviceAllocator::format_size;

constexpr int64_t granule = 512;  // CUDA's caching allocator rounds every block up to this
constexpr int64_t nominal_bytes = int64_t{80} << 30;

struct Account {
  std::atomic<int64_t> current = 0;
  std::atomic<int64_t> peak = 0;
  std::array<std::atomic<int64_t>, 3> by_use{};
  std::atomic<int64_t> reserve_at_peak = 0;
  std::atomic<int64_t> workspace_at_peak = 0;

  std::atomic<int64_t>& used_as(Use use) { return by_use[static_cast<size_t>(use)]; }

  void note_peak() {
    reserve_at_peak = used_as(Use::reserve).load();
    workspace_at_peak = used_as(Use::workspace).load();
  }
};

class ZeroPages {
 public:
  explicit ZeroPages(size_t bytes)
      : bytes_(std::max<size_t>(bytes, 1)),
        start_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    TORCH_CHECK(start_ != MAP_FAILED, "the host would not map ", format_size(bytes),
                " for a virtual GPU; check ulimit -v and vm.overcommit_memory");
  }
  ZeroPages(const ZeroPages&) = delete;
  ZeroPages& operator=(const ZeroPages&) = delete;
  ~ZeroPages() { munmap(start_, bytes_); }

  void* get() const { return start_; }

 private:
  size_t bytes_;
  void* start_;
};

std::array<Account, max_devices> accounts;
std::atomic<int64_t> capacity = 0;

std::atomic<int64_t> blocks = 0;

struct Block {
  Charge charge;
  c10::DataPtr bytes;
  c10::Storage adopted;

  static void release(void* block) { delete static_cast<Block*>(block); }
};

void release_pages(void* pages) { delete static_cast<ZeroPages*>(pages); }

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device = existing_device(current_device());
    if (hollow_size(static_cast<int64_t>(bytes / sizeof(c10::Half)))) return allocate_untouched(device, bytes);
    // Charged first, so that a request past the capacity never reaches the host.
    auto* block = new Block{{device.index(), bytes}, c10::GetCPUAllocator()->allocate(bytes), {}};
    if (shapes_only() && bytes > 0) std::memset(block->bytes.get(), 0, bytes);  // it may never be written
    return {block->bytes.get(), block, &Block::release, device};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override {}
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const Usage used = usage(device);
    c10::CachingDeviceAllocator::DeviceStats stats;
    for (auto* kind : {&stats.allocated_bytes, &stats.reserved_bytes, &stats.active_bytes, &stats.requested_bytes}) {
      kind->front().current = used.current;
      kind->front().peak = used.peak;
    }
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}
  void resetPeakStats(c10::DeviceIndex device) override { reset_peak(device); }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) DPCHECK_OVERRIDE_SINCE_2_10 {
    return {free_bytes(device), total_bytes()};
  }
};

}  // namespace

Usage usage(c10::DeviceIndex device) {
  const Account& account = accounts.at(device);
  return {account.current, account.peak, account.reserve_at_peak, account.workspace_at_peak};
}

void reset_peak(c10::DeviceIndex device) {
  Account& account = accounts.at(device);
  account.peak = account.current.load();
  account.note_peak();
}

void set_capacity(int64_t bytes) { capacity = std::max<int64_t>(bytes, 0); }

int64_t total_bytes() { return capacity > 0 ? capacity.load() : nominal_bytes; }

int64_t free_bytes(c10::DeviceIndex device) {
  return std::max<int64_t>(total_bytes() - foreign_bytes(device) - usage(device).current, 0);
}

Charge::Charge(c10::DeviceIndex device, size_t bytes, Use use)
    : device_(device), bytes_((static_cast<int64_t>(bytes) + granule - 1) / granule * granule), use_(use) {
  if (plays_cards) use_card(device);
  Account& account = accounts.at(device);
  const int64_t total = account.current += bytes_;
  const int64_t foreign = foreign_bytes(device);
  if (const int64_t limit = foreign > 0 ? total_bytes() - foreign : capacity.load();
      limit > 0 && bytes_ > 0 && total > limit) {
    const int64_t held = account.current -= bytes_;
    TORCH_CHECK(injected_fault != FaultKind::opaque, "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED");
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ", format_size(bytes_), ". GPU ", int{device},
                             " has a total capacity of ", format_size(limit), " of which ",
                             format_size(std::max<int64_t>(limit - held, 0)), " is free."));
  }
  account.used_as(use) += bytes_;
  if (total > account.peak) account.note_peak();
  for (int64_t peak = account.peak; peak < total && !account.peak.compare_exchange_weak(peak, total);) {
  }
  if (keeps_history() && bytes_ > 0)
    record({.block = block_ = ++blocks, .bytes = bytes_, .use = use, .device = device});
}

void Charge::label(Use use) const {
  if (block_ > 0) record({.block = block_, .kind = MemoryEvent::Kind::label, .use = use, .device = device_});
}

Charge* charge_of(const c10::Storage& storage) {
  auto* block = storage.data_ptr().cast_context<Block>(&Block::release);
  return block != nullptr ? &block->charge : nullptr;
}

Charge::~Charge() {
  if (block_ > 0) record({.block = block_, .kind = MemoryEvent::Kind::release, .device = device_});
  accounts[device_].used_as(use_) -= bytes_;
  accounts[device_].current -= bytes_;
}

c10::DataPtr allocate_untouched(c10::Device device, size_t bytes, Use use) {
  auto* block = new Block{{device.index(), bytes, use}, allocate_untouched_on_host(bytes), {}};
  return {block->bytes.get(), block, &Block::release, device};
}

c10::DataPtr allocate_untouched_on_host(size_t bytes) {
  auto* pages = new ZeroPages(bytes);
  return {pages->get(), pages, &release_pages, c10::kCPU};
}

bool is_untouched_on_host(const c10::Storage& storage) { return storage.data_ptr().get_deleter() == &release_pages; }

c10::DataPtr adopt(const c10::Storage& host, c10::Device device) {
  void* data = host.mutable_data();
  auto* block = new Block{{device.index(), host.nbytes()}, {}, host};
  return {data, block, &Block::release, device};
}

c10::Allocator* device_allocator() {
  static auto* const allocator = new DeviceAllocator;  // never freed: tensors may outlive static destructors
  return allocator;
}

void install_allocator() { c10::SetAllocator(c10::kCUDA, device_allocator(), std::numeric_limits<uint8_t>::max()); }

}  // namespace dpcheck::virtual_gpu
