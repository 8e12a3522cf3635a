#include "engine/hardware/list_gpus.h"

#include <ATen/ATen.h>

#include <sstream>

#include "engine/hardware/driver.h"
#include "engine/hardware/transfers.h"

namespace dpcheck {

std::vector<Gpu> list_gpus(int wanted) {
  if (wanted == 0) return {};
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream listed(visible != nullptr ? visible : "");
  const Driver driver = ask_driver();
  std::vector<Gpu> gpus;
  for (int index = 0; index < static_cast<int>(at::getNumGPUs()) && wanted > 0; ++index) {
    const DriverCard& card = driver.cards.at(index);
    Gpu& gpu = gpus.emplace_back(Gpu{card.name, card.memory_bytes, card.exclusive});
    if (!std::getline(listed, gpu.id, ',')) gpu.id = std::to_string(index);
    try {
      at::ones({1}, gpu_at(index)).add_(1).item();
      --wanted;
    } catch (const c10::Error& error) {
      std::getline(std::istringstream(error.what_without_backtrace()), gpu.problem);
    }
  }
  return gpus;
}

}  // namespace dpcheck
