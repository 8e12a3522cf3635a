// Examines the machine, with no model.
#pragma once

#include <functional>
#include <optional>

#include "protocol/hardware.h"
#include "supervisor/workers/cluster.h"

namespace dpcheck {

struct DoctorOptions {
  std::optional<Devices> devices;  // empty: whatever real GPUs there are
  int gpus = 0;                    // on each host; 0: all real ones, or two otherwise
  int64_t seed = 0;
  std::optional<double> timeout;
  double soak_seconds = 0;
};

// A test, and where it ran.
struct Check {
  HardwareTest test;
  std::string host;
  int rank = -1;  // of a worker that was lost
  std::string log;
};

struct DoctorReport {
  Devices devices = Devices::real;
  std::vector<Check> checks;  // of the last round, since the first that fails is the last
  int rounds = 0;
  double seconds = 0;
};

// Fills `report` as it goes, so that what came before an error or an interrupt can still be reported.
void examine_machine(Cluster& cluster, const DoctorOptions& options,
                     const std::function<void(const std::string&)>& show_progress, DoctorReport& report);

// The stack and one GPU of the first host, in a few seconds and in a fresh worker.
std::vector<HardwareTest> examine_quickly(Cluster& cluster, Devices devices, int device);
// Likewise, the collectives of that many ranks, or the copies between that many GPUs of a host.
std::vector<HardwareTest> examine_links(Cluster& cluster, Devices devices, int gpus, bool of_ranks);

}  // namespace dpcheck
