// What a real GPU can do and a virtual one cannot. It is recorded as well as thrown, since user code may catch or wrap
// the exception, and the failure must still not be blamed on the model.
#pragma once

#include <string>

namespace dpcheck::virtual_gpu {

void record_refusal(const std::string& feature);

/// Records the feature and throws c10::NotImplementedError.
[[noreturn]] void refuse(const std::string& feature);

/// The last feature recorded since the previous call; empty if none was.
std::string take_refusal();

}  // namespace dpcheck::virtual_gpu
