// Every interceptor, one to a file. Session puts them in order.
#pragma once

#include "engine/intercept/interceptor.h"

namespace dpcheck {

class Session;

// Notes what the model uses: a named GPU, autocast, cuDNN, batch statistics.
Interceptor watch_traits(Session& session);

// Makes every random draw a constant, and so independent of device and split.
Interceptor fix_draws(Session& session);

// Keeps a float64 run in float64, whatever dtypes the code names.
Interceptor widen_to_float64();

Interceptor freeze_norms();
Interceptor suit_cudnn(Session& session);

// Retries a failing operator with arguments moved or cast, as the trial's repairs allow.
Interceptor rescue_operators(Session& session);

// Follows each tensor's origin, and notes bad indices, writes to buffers and uses of parameters.
Interceptor trace_provenance(Session& session);

// Records the gradient of each reduction to a scalar.
Interceptor record_terms(Session& session);

// See Note [Roll call]. It also skips the collectives that the trial names.
Interceptor check_collectives(Session& session);

// Notes collectives that autograd cannot see, and gives them a gradient if the trial says so.
Interceptor differentiate_collectives(Session& session);

}  // namespace dpcheck
