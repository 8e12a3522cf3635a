#include <ATen/ATen.h>

#include "engine/intercept/interceptors.h"

namespace dpcheck {

Interceptor offset_ranges(EventLog& log, const Trial& trial, const int& rank) {
  return [&log, &rank, offsets = trial.all(repair::kOffsetRange)](OpCall& call) {
    const bool is_range = call.name() == "arange" && call.argument("out") == nullptr && log.step >= 0;
    call.proceed();
    if (!is_range) return;
    const at::Tensor range = call.values()[0].toTensor();
    log.note(Event::Kind::range, "", std::to_string(range.numel()));
    const auto is_here = [&](const Repair& offset) { return log.is_at(offset.where); };
    if (std::ranges::any_of(offsets, is_here)) call.values()[0] = range + (rank * range.numel());
  };
}

}  // namespace dpcheck
