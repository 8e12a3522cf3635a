// Pinned memory: ordinary host memory that remembers that it was asked to be pinned.
#pragma once

#include <c10/core/Allocator.h>

namespace dpcheck::virtual_gpu {

c10::Allocator* pinned_allocator();

/// Whether `address` lies in a live block of pinned_allocator().
bool is_pinned(const void* address);

}  // namespace dpcheck::virtual_gpu
