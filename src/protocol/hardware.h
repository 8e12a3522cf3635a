// A check of the machine itself, with no model.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "protocol/trial.h"

namespace dpcheck {

// One test of the machine, with its result.
struct HardwareTest {
  enum class Status { ok, warning, failed, skipped };
  enum class Fault { none, device, link, host_memory, stack, hang, crash };
  std::string name;
  Status status = Status::ok;
  std::string detail;  // what was covered, what went wrong, or why it was skipped
  Fault fault = Fault::none;
  std::string fix;
  int device = -1;
  int peer = -1;
  std::map<std::string, std::string> facts;  // such as versions, which hosts must agree on
};

struct Examine {
  using Answer = std::vector<HardwareTest>;
  enum class Part { stack, device, peer_copies, collectives, host_memory };
  Part part = Part::stack;
  Devices devices = Devices::virtual_gpu;
  int gpus = 1;
  RankPlacement placement;  // its device indices are the GPUs to examine
  double seconds = 0;
  int64_t most_bytes = 0;
  int64_t seed = 0;
};

}  // namespace dpcheck
