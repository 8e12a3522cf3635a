// A repair is a change in memory that removes one possible cause of a fault. A diagnosis adds it to a trial, and the
// engine or the Python adapter carries it out. The kinds, such as repair::kMoveStrays, are listed in _schema.py.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/location.h"

namespace dpcheck {

struct RepairKind {
  std::string_view name;
  bool changes_reference = false;  // it changes what one device computes, so the reference needs it too
};

#include "schema_constants.inc"

struct Repair {
  Repair() = default;
  // Implicit, since most repairs are their kind alone.
  Repair(RepairKind kind, std::string repaired = "", Location place = {})
      : name(kind.name),
        changes_reference(kind.changes_reference),
        subject(std::move(repaired)),
        where(std::move(place)) {}

  std::string name;
  bool changes_reference = false;
  std::string subject;
  Location where;
  std::vector<double> numbers;

  template <class... Number>
  Repair by(Number... values) const {
    Repair repair = *this;
    (repair.numbers.push_back(static_cast<double>(values)), ...);
    return repair;
  }
  int integer(size_t place) const { return static_cast<int>(numbers.at(place)); }
  bool is(RepairKind kind) const { return name == kind.name; }

  auto operator<=>(const Repair&) const = default;
};

}  // namespace dpcheck
