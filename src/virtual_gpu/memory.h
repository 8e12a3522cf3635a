// Device memory: host memory that is charged to a device.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Storage.h>

#include <cstdint>

#include "protocol/allocation.h"

namespace dpcheck::virtual_gpu {

struct Usage {
  int64_t current = 0;
  int64_t peak = 0;
  int64_t reserve_at_peak = 0;
  int64_t workspace_at_peak = 0;
};

Usage usage(c10::DeviceIndex device);
void reset_peak(c10::DeviceIndex device);

/// The limit of each device; 0 for none.
void set_capacity(int64_t bytes);

/// The total memory that a device reports.
int64_t total_bytes();
int64_t free_bytes(c10::DeviceIndex device);

/// Counts against a device's capacity while it lives. Throws c10::OutOfMemoryError if it does not fit.
class Charge {
 public:
  Charge(c10::DeviceIndex device, size_t bytes, Use use = Use::tensor);
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge();

  /// For the history.
  void label(Use use) const;

  bool is_guessed = false;  ///< its values stem from some that were not computed

 private:
  c10::DeviceIndex device_;
  int64_t bytes_;
  Use use_;
  int64_t block_ = 0;  ///< in the history
};

/// Null unless a virtual GPU has allocated the storage.
Charge* charge_of(const c10::Storage& storage);

/// The bytes of a host storage as memory of `device`, without a copy.
c10::DataPtr adopt(const c10::Storage& host, c10::Device device);

/// Zeros that take no host memory until they are written.
c10::DataPtr allocate_untouched(c10::Device device, size_t bytes, Use use = Use::tensor);

/// The same for the host, and whether a storage has them.
c10::DataPtr allocate_untouched_on_host(size_t bytes);
bool is_untouched_on_host(const c10::Storage& storage);

/// Allocates on the current device.
c10::Allocator* device_allocator();

void install_allocator();

}  // namespace dpcheck::virtual_gpu
