#include "virtual_gpu/refusal.h"

#include <c10/util/Exception.h>

#include <mutex>
#include <utility>

namespace dpcheck::virtual_gpu {
namespace {

std::mutex mutex;
std::string last;

}  // namespace

void record_refusal(const std::string& feature) {
  const std::lock_guard lock(mutex);
  last = feature;
}

void refuse(const std::string& feature) {
  record_refusal(feature);
  C10_THROW_ERROR(NotImplementedError, "virtual GPUs cannot provide " + feature + "; this needs a real GPU");
}

std::string take_refusal() {
  const std::lock_guard lock(mutex);
  return std::exchange(last, {});
}

}  // namespace dpcheck::virtual_gpu
