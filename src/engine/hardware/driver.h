// What NVIDIA's driver says, asked directly: it answers even where torch cannot use the card.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <string>
#include <vector>

namespace dpcheck {

// A library of NVIDIA's whose functions return a status, 0 for success. It needs no headers, and may be absent.
class VendorLibrary {
 public:
  static constexpr int kAbsent = -1;

  explicit VendorLibrary(const char* name) : handle_(dlopen(name, RTLD_LAZY)) {}

  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    void* function = handle_ != nullptr ? dlsym(handle_, name) : nullptr;
    return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : kAbsent;
  }

 private:
  void* handle_;
};

struct DriverCard {
  std::string name;
  int capability = 0;  // 90 for sm_90
  int64_t memory_bytes = 0;
  bool exclusive = false;  // one process at a time may use it
  std::string uuid;
};

struct Driver {
  int cuda_version = 0;  // the newest that it supports: 12080 for 12.8; 0 without a driver
  std::string error;     // why it does not start, unless that is the lack of a GPU
  std::vector<DriverCard> cards;
};

Driver ask_driver();

// As NVML spells it. Empty if there is no such card.
std::string card_uuid(int index);

struct CardMemoryNow {
  int64_t free = 0;
  int64_t total = 0;
};

// Of the card whose context this thread uses.
CardMemoryNow current_card_memory();

}  // namespace dpcheck
