// LibTorch asks its CUDA hooks what hardware there is. Loading this library replaces them.
#pragma once

namespace dpcheck::virtual_gpu {

/// False if LibTorch had already settled on other hooks when this library was loaded.
bool hooks_are_ours();

}  // namespace dpcheck::virtual_gpu
