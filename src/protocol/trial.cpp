#include "protocol/trial.h"

#include <algorithm>

namespace dpcheck {

bool Trial::has(RepairKind kind) const { return std::ranges::count(repairs, kind.name, &Repair::name) > 0; }

std::set<std::string> Trial::subjects_of(RepairKind kind) const {
  std::set<std::string> subjects;
  for (const Repair& repair : repairs) {
    if (repair.name == kind.name) subjects.insert(repair.subject);
  }
  return subjects;
}

Trial Trial::with(Repair repair) const {
  Trial repaired = *this;
  repaired.repairs.insert(std::move(repair));
  return repaired;
}

std::set<Repair> Trial::reference_repairs() const {
  std::set<Repair> kept = repairs;
  std::erase_if(kept, [](const Repair& repair) { return !repair.changes_reference; });
  return kept;
}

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
