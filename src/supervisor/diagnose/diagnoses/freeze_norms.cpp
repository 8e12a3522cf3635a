// Take the batch's statistics out of BatchNorm, on both sides. Whatever still differs is another fault.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> freeze_norms(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.against != Against::whole || given.trial.model.freeze_norms ||
      !given.outcome.run.any(&Observation::used_batch_statistics) || given.outcome.differences.empty()) {
    return std::nullopt;
  }
  const std::vector<Event> norms = given.watch(given.on_one_gpu()).events(Event::Kind::batch_statistics);
  Trial trial = given.trial;
  trial.model.freeze_norms = true;
  const Outcome frozen = given.assess(trial);
  // Another fault may keep the step wrong, but then the norms' own statistics must have been wrong before.
  const auto is_statistic = [](const JudgedTensor& one) { return one.error.role == TensorRole::buffer; };
  const bool statistics_mended = std::ranges::count_if(frozen.differences, is_statistic) <
                                 std::ranges::count_if(given.outcome.differences, is_statistic);
  if (norms.empty() || frozen.reference_failed || (!frozen.moved_on_from(given.outcome) && !statistics_mended))
    return std::nullopt;

  const std::vector<std::string> modules = subjects_of(norms);
  const bool several = modules.size() > 1;
  return Diagnosis{
      {{.code = "rows-interact",
        .message = fmt::format("{} normalise{} each shard by that shard's own statistics",
                               modules.empty() ? "BatchNorm" : quoted_list(modules), several ? "" : "s"),
        .where = norms.front().where,
        .subject = norms.front().subject,
        .fix = given.on_ranks()
                   ? "convert the model with `nn.SyncBatchNorm.convert_sync_batchnorm`, or use LayerNorm or GroupNorm"
                   : "use LayerNorm or GroupNorm, or SyncBatchNorm under DDP",
        .repair = "stored statistics in place of the batch's",
        .modules = modules}},
      trial};
}

}  // namespace dpcheck::experiments
