// What an intercepted collective is.
#pragma once

#include "engine/intercept/interceptor.h"
#include "engine/parallel/process_group.h"

namespace dpcheck {

// Whether every rank of its group must make it, unlike a send or a receive.
bool involves_group(OpCall& call);
GroupPtr group_of(OpCall& call);

// As in torch.distributed.
std::string collective_name(std::string_view name);
// What must be the same on every rank.
std::string describe_arguments(OpCall& call);

// Ends the call without making it.
void return_untouched(OpCall& call);

}  // namespace dpcheck
