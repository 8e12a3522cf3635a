// A repair is a change in memory that removes one possible cause of a fault. A diagnosis adds it to a trial, and the
// engine or the Python adapter carries it out.
#pragma once

#include <string>
#include <string_view>

#include "protocol/location.h"

namespace dpcheck {

struct RepairKind {
  std::string_view name;
  bool changes_reference = false;  // it changes what one device computes, so the reference needs it too
};

namespace repair {

inline constexpr RepairKind kMoveStrays{"move_strays", true};       // to the device of the operator's other tensors
inline constexpr RepairKind kLengthsToCpu{"lengths_to_cpu", true};  // where an operator takes them nowhere else
inline constexpr RepairKind kCastDtypes{"cast_dtypes", true};
inline constexpr RepairKind kSuitCudnn{"suit_cudnn", true};  // RNNs in training mode, with contiguous state
inline constexpr RepairKind kWithoutCudnn{"without_cudnn", true};
inline constexpr RepairKind kFreezeNorms{"freeze_norms", true};  // BatchNorm takes no statistics from the batch
inline constexpr RepairKind kHoldState{"hold_state", true};      // every step starts from the model's first state
inline constexpr RepairKind kKeepOnCpu{"keep_on_cpu", true};     // the wrapper does not move the argument `subject`
inline constexpr RepairKind kRelease{"release", true};           // the holder `subject` is emptied after each step
inline constexpr RepairKind kEntry{"entry", true};               // the method `subject` is called through the wrapper

inline constexpr RepairKind kReplicaParameters{"replica_parameters"};  // parameters() lists a replica's copies
inline constexpr RepairKind kKeepState{"keep_state"};  // the module ends a call as the whole batch would leave it
inline constexpr RepairKind kFindUnused{"find_unused"};
inline constexpr RepairKind kStaticGraph{"static_graph"};
inline constexpr RepairKind kKeepBuffers{"keep_buffers"};            // no buffer broadcast
inline constexpr RepairKind kAverageGradients{"average_gradients"};  // once more, after the step
inline constexpr RepairKind kDifferentiableCollectives{"differentiable_collectives"};
inline constexpr RepairKind kDefaultShard{"default_shard"};      // in place of the scenario's `shard`
inline constexpr RepairKind kSkipCollective{"skip_collective"};  // the one at `where`

}  // namespace repair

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

  auto operator<=>(const Repair&) const = default;
};

}  // namespace dpcheck
