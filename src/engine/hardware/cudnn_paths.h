#pragma once

#include <filesystem>

#include "protocol/hardware.h"

namespace dpcheck {

// Looks for a cuDNN other than torch's own on LD_PRELOAD and LD_LIBRARY_PATH. It needs neither a GPU nor CUDA.
std::vector<HardwareTest> probe_cudnn_paths(const std::filesystem::path& torch_libraries,
                                            const std::string& built_with);

// cudnnGetVersion's answer, as "9.19.0".
std::string cudnn_version_text(size_t version);

}  // namespace dpcheck
