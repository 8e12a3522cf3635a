// DDP's two jobs, broadcasting state and averaging gradients, as plain collectives.
#pragma once

#include <vector>

#include "engine/parallel/process_group.h"

namespace dpcheck {

// Overwrites `tensors` with rank 0's, unseen by autograd.
void broadcast_from_first(const GroupPtr& group, const std::vector<at::Tensor>& tensors);

// A parameter that has no gradient on some rank counts as zero there.
void average_gradients(const GroupPtr& group, const std::vector<at::Tensor>& parameters);

void sum_in_place(const GroupPtr& group, const at::Tensor& tensor);

}  // namespace dpcheck
