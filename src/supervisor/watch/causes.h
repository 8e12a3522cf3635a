// Whether the batch, the code or the machine has done what went wrong in a job.
#pragma once

#include "supervisor/watch/reruns.h"
#include "supervisor/watch/trends.h"

namespace dpcheck {

enum class Culprit { none, batch, code, machine };
std::string to_string(Culprit blame);

struct Cause {
  Finding finding;
  Culprit blame = Culprit::none;
};

// What is known before any experiment. Each `explain` improves on it.
Cause describe_exception(const WatchedRank& rank);
Cause describe_loss(const WatchedRank& rank);
Cause describe_lost_rank(const WatchedRank& rank, int status);
std::optional<Cause> describe_corruption(const JobRanks& ranks);

// Of an exception, or of a loss that is not finite.
void explain_failure(Reruns& reruns, const JobRanks& ranks, const WatchedRank& rank, bool is_loss, int64_t capacity,
                     Cause& cause);
// Of ranks that drift, or layers that do not repeat.
void explain_corruption(Reruns& reruns, const JobRanks& ranks, Cause& cause);
void explain_by_machine(Reruns& reruns, const JobRanks& ranks, Cause& cause);

}  // namespace dpcheck
