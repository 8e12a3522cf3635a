#include "virtual_gpu/history.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

namespace dpcheck::virtual_gpu {
namespace {

std::atomic<int (*)()> find_origin = nullptr;
std::mutex history_mutex;
auto* const history = new std::vector<MemoryEvent>;  // never freed: tensors may outlive static destructors

}  // namespace

void start_history(int (*origin)()) {
  if (find_origin.exchange(origin) != nullptr) return;
  const auto unlock = [] { history_mutex.unlock(); };
  pthread_atfork([] { history_mutex.lock(); }, unlock, unlock);
}

bool keeps_history() { return find_origin.load(std::memory_order_relaxed) != nullptr; }

void record(MemoryEvent event) {
  constexpr int64_t small_bytes = 16 << 10;  // are not worth a look at the stack
  using enum MemoryEvent::Kind;
  if (event.kind == allocate) {
    const c10::Stream stream = c10::impl::VirtualGuardImpl(c10::kCUDA).getStream({c10::kCUDA, event.device});
    event.stream = static_cast<int32_t>(stream.id());
  }
  if (event.bytes >= small_bytes || event.kind == guessed_shape || event.kind == guessed_number)
    event.origin = find_origin.load()();
  const std::lock_guard lock(history_mutex);
  history->push_back(event);
}

int64_t write_history(int descriptor) {
  const std::lock_guard lock(history_mutex);
  const auto count = std::ssize(*history);
  const auto bytes = static_cast<ssize_t>(count * sizeof(MemoryEvent));
  const bool is_written = write(descriptor, history->data(), bytes) == bytes;
  history->clear();
  return is_written ? count : -1;
}

}  // namespace dpcheck::virtual_gpu
