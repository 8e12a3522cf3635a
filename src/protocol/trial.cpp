#include "protocol/trial.h"

#include <algorithm>

namespace dpcheck {

bool Trial::has(RepairKind kind) const { return std::ranges::count(repairs, kind.name, &Repair::name) > 0; }

std::vector<Repair> Trial::all(RepairKind kind) const {
  std::vector<Repair> found;
  std::ranges::copy_if(repairs, std::back_inserter(found), [&](const Repair& repair) { return repair.is(kind); });
  return found;
}

std::set<std::string> Trial::subjects_of(RepairKind kind) const {
  std::set<std::string> subjects;
  for (const Repair& repair : all(kind)) subjects.insert(repair.subject);
  return subjects;
}

std::optional<double> Trial::number_of(RepairKind kind) const {
  return has(kind) ? std::optional(all(kind).front().numbers.at(0)) : std::nullopt;
}

double Trial::divisor_of(const std::string& parameter) const {
  double divisor = 1;
  for (const Repair& mean : repairs) {
    if (mean.is(repair::kMeanOfRanks) && (mean.subject.empty() || mean.subject == parameter))
      divisor *= mean.numbers.at(0);
  }
  return divisor;
}

Trial Trial::with(Deal deal) const {
  Trial dealt = *this;
  dealt.feed.deal = deal;
  return dealt;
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
