#include "protocol/trial.h"

namespace dpcheck {

std::string to_string(StrategyKind strategy) { return strategy == StrategyKind::dp ? "dp" : "ddp"; }

std::string to_string(Devices devices) {
  switch (devices) {
    case Devices::cpu:
      return "cpu";
    case Devices::virtual_gpu:
      return "virtual";
    case Devices::shared:
      return "shared";
    case Devices::real:
      break;
  }
  return "real";
}

}  // namespace dpcheck
