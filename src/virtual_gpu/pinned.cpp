#include "virtual_gpu/pinned.h"

#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <functional>
#include <map>
#include <mutex>

namespace dpcheck::virtual_gpu {
namespace {

class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& instance() {
    static auto* const allocator = new PinnedAllocator;  // never freed: tensors may outlive static destructors
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    if (data != nullptr) {
      const std::lock_guard lock(mutex_);
      ends_[data] = static_cast<const char*>(data) + bytes;
    }
    return {data, data, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  bool contains(const void* address) {
    const std::lock_guard lock(mutex_);
    const auto after = ends_.upper_bound(address);
    return after != ends_.begin() && std::less<>()(address, std::prev(after)->second);
  }

 private:
  // A DataLoader forks its workers while another loader's thread may be pinning a batch.
  PinnedAllocator() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static void release(void* data) {
    {
      const std::lock_guard lock(instance().mutex_);
      instance().ends_.erase(data);
    }
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::map<const void*, const void*> ends_;  // by the block's start
};

}  // namespace

c10::Allocator* pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void* address) { return PinnedAllocator::instance().contains(address); }

}  // namespace dpcheck::virtual_gpu
