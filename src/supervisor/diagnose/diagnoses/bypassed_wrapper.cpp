// A step that never calls DataParallel agrees with the reference, on one GPU.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> bypassed_wrapper(const FailedTrial& given) {
  if (!given.on_replicas() || !given.outcome.bypassed) return std::nullopt;
  const std::vector<Event> uses = given.watch(given.trial).events(Event::Kind::bypass);
  const Event use = uses.empty() ? Event() : uses.front();
  Diagnosis diagnosis{
      {{.code = "wrapper-bypassed",
        .message = fmt::format("the step calls {} and never the wrapper, so only the first GPU works",
                               use.subject.empty() ? "the module's parts" : "the module's own `" + use.subject + "`"),
        .where = use.where,
        .subject = use.subject,
        .fix = "only `forward` is split: move this work into `forward`, and call the wrapped model itself",
        .repair = fmt::format("`{}` called through the wrapper", use.subject)}}};
  if (!use.subject.empty() && given.trial.model.entry.empty())
    diagnosis.repaired.emplace(given.trial).model.entry = use.subject;
  return diagnosis;
}

// The search has found no rows to cut, so the call has none: a sampler that takes only a count, say.
std::optional<Diagnosis> nothing_to_cut(const FailedTrial& given) {
  if (!given.outcome.uncut) return std::nullopt;
  return Diagnosis{.skip = "the wrapper found nothing to cut in the arguments, so every replica did the whole work"};
}

}  // namespace dpcheck::experiments
