// The one place that orders the experiments. A narrow repair comes before a wide one that would also hide its fault.
#include <array>

#include "supervisor/diagnose/experiment.h"

namespace dpcheck {

Diagnosis diagnose(const FailedTrial& given) {
  using namespace experiments;
  constexpr std::array kOrder{
      // Seen, and in need of no rerun.
      lost_worker, out_of_memory, duplicate_data,
      // An error that says nothing of its cause.
      disguised_shortage, examine_real_machine,
      // One operator refuses its arguments.
      move_strays, move_lengths, cast_dtypes, suit_cudnn, fails_on_cpu,
      // The wrapper's own machinery.
      bypassed_wrapper, replica_parameters, keep_buffers, find_unused, unmet_collective, average_by_hand,
      // The split.
      broken_cut, search_split, nothing_to_cut, freeze_norms, lost_state, differentiate_collectives, weigh_losses,
      small_shard,
      // What is left when no repair fits.
      blind_collective, first_divergence, examine_virtual_machine};
  for (const Experiment experiment : kOrder) {
    try {
      if (std::optional<Diagnosis> diagnosis = experiment(given)) return *diagnosis;
    } catch (const CannotCheck&) {
      continue;  // the failure stands, and a change that cannot even be run is not its repair
    }
  }
  return unexplained(given).value_or(Diagnosis());
}

}  // namespace dpcheck
