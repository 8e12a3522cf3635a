// The interceptors that only a script's run has.
#pragma once

#include "engine/intercept/interceptor.h"
#include "engine/script/script_observer.h"

namespace dpcheck {

// Draws that a script could use as data, which leaves out dropout.
Interceptor watch_draws(ScriptObserver& observer);
Interceptor watch_gpus(ScriptObserver& observer);
// With fewer cards than the script is shown, several of its GPUs are one card.
Interceptor share_cards();
// `inner` acts only while `on` is set.
Interceptor switched(const std::atomic<bool>& on, Interceptor inner);

}  // namespace dpcheck
