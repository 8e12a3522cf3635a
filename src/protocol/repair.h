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
inline constexpr RepairKind kSettleTies{"settle_ties", true};    // signs and comparisons ignore the last bits
inline constexpr RepairKind kOtherDraws{"other_draws", true};    // every uniform draw is about `subject`

inline constexpr RepairKind kReplicaAutocast{"replica_autocast"};      // replicas autocast as their caller does
inline constexpr RepairKind kReplicaParameters{"replica_parameters"};  // parameters() lists a replica's copies
inline constexpr RepairKind kKeepState{"keep_state"};        // the module ends a call as the whole batch would leave it
inline constexpr RepairKind kNoFlattening{"no_flattening"};  // `flatten_parameters` does nothing
inline constexpr RepairKind kFindUnused{"find_unused"};
inline constexpr RepairKind kStaticGraph{"static_graph"};
inline constexpr RepairKind kNoReentry{"no_reentry"};                // checkpoints have `use_reentrant=False`
inline constexpr RepairKind kKeepBuffers{"keep_buffers"};            // no buffer broadcast
inline constexpr RepairKind kAverageGradients{"average_gradients"};  // once more, after the step
inline constexpr RepairKind kDifferentiableCollectives{"differentiable_collectives"};
inline constexpr RepairKind kDefaultShard{"default_shard"};      // in place of the scenario's `shard`
inline constexpr RepairKind kSkipCollective{"skip_collective"};  // the one at `where`

// The rest are for scripts. `subject` of kDeal says how the reference gets the ranks' batches: "joined" into one, in
// "turns", only the "first" or "last" rank's, or "interleaved" over its own ranks. With "unsplit" it sees all GPUs, and
// uses one.
inline constexpr RepairKind kDeal{"deal", true};
inline constexpr RepairKind kOnRanks{"on_ranks", true};  // the reference has `subject` ranks in place of one GPU
inline constexpr RepairKind kDealVariables{"deal_variables", true};  // also what the loop holds at the model's call
inline constexpr RepairKind kMeanOfRanks{"mean_of_ranks", true};  // the reference's gradients are divided by `subject`
inline constexpr RepairKind kNoClipping{"no_clipping", true};
inline constexpr RepairKind kOwnEvaluation{"own_evaluation", true};      // evaluation reads its own loader
inline constexpr RepairKind kUpsetEvaluation{"upset_evaluation", true};  // calls without gradients get other weights
inline constexpr RepairKind kWholeBatches{"whole_batches"};              // every rank gets the rows of all
inline constexpr RepairKind kWeighTerm{"weigh_term"};                    // `subject` is "STEP SHARD ORDINAL FACTOR"
inline constexpr RepairKind kFullPasses{"full_passes", true};            // no pass over the data is shortened
inline constexpr RepairKind kFullBatches{"full_batches", true};          // no batch is cut down
inline constexpr RepairKind kHasten{"hasten", true};                     // after `subject` passes, each has one batch
inline constexpr RepairKind kEvenPasses{"even_passes"};                  // each pass is as short as any rank's
inline constexpr RepairKind kDisjointRows{"disjoint_rows"};  // rank r takes the r-th part of each of rank 0's batches
inline constexpr RepairKind kSetEpoch{"set_epoch"};
inline constexpr RepairKind kOwnDraws{"own_draws"};          // at `where`, each rank draws other numbers
inline constexpr RepairKind kSameModel{"same_model"};        // every rank has rank 0's weights in the model `subject`
inline constexpr RepairKind kSameRates{"same_rates"};        // every rank has the learning rates of rank 0
inline constexpr RepairKind kSlowSchedule{"slow_schedule"};  // a scheduler heeds one call in `subject`
inline constexpr RepairKind kLiveParameters{"live_parameters"};  // an optimiser gets those that have gradients
inline constexpr RepairKind kMatchKeys{"match_keys"};            // a state dict loses or gains its `module.` prefix
inline constexpr RepairKind kOwnDevice{"own_device"};            // each rank starts on its GPU, and loads onto it
inline constexpr RepairKind kDelayWrite{"delay_write"};          // rank `subject` waits before it writes at `where`

// For sharded scripts. A GROUP is the number of its ranks and their distance.
// "SIGNATURE WHAT ORDINAL GROUP": the operator at `where` has its "result", an "argument" or that's "gradient" summed
// over the group, or an argument counted "once" in it.
inline constexpr RepairKind kSumValue{"sum_value"};
// "SIZE/IN_BACKWARD GROUP KEEPS_MEAN": the all_reduce of that many ranks at `where` is made over this group.
inline constexpr RepairKind kRegroup{"regroup"};
inline constexpr RepairKind kJoinCopies{"join_copies"};  // gradients of copies that differ: their mean times `subject`
// "LENGTH RANKS PROPORTION...": on axes of that length, each rank gets its share of every one of these parts.
inline constexpr RepairKind kFusedShards{"fused_shards"};
inline constexpr RepairKind kShardsInRuns{
    "shards_in_runs"};  // each rank gets the next run of the axes of length `subject`
inline constexpr RepairKind kRawGradients{"raw_gradients", true};  // they are compared as backward has left them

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
