// The gradients are right, and the optimiser's step is not.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "supervisor/diagnose/loop/loop.h"

namespace dpcheck {

const Code kUpdateMismatch({.name = "update-mismatch", .place = 255, .text = R"entry(
The gradients are right, and the step is not.

Clipping before the ranks have averaged uses each rank's own norm. A scheduler that is stepped once for each process, as
Accelerate does, runs N times too fast unless its length allows for that. An optimiser that was made before the model's
parameters were replaced updates tensors that nothing uses.

Clip after the gradients have been averaged, size a schedule by how often it is stepped, and make the optimiser last.

@@ exec --nproc 2
 import os
 import torch
 import torch.distributed as dist
 from torch import nn

 dist.init_process_group("nccl")
 rank = int(os.environ["LOCAL_RANK"])
 torch.cuda.set_device(rank)
 model = nn.Linear(3, 2).cuda()
 optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
-model = nn.Linear(3, 2).cuda()
 model = nn.parallel.DistributedDataParallel(model)
 for batch in torch.randn(4, 8, 3, generator=torch.Generator().manual_seed(0)):
     optimizer.zero_grad()
     model(batch.chunk(dist.get_world_size())[rank].cuda()).square().mean().backward()
     optimizer.step()
)entry"});

namespace {

void check_stale_parameters(Loop& loop) {
  const std::vector<UpdateEntry>& updates = loop.ranks()[0].updates;
  const auto stale = std::ranges::find_if(updates, &UpdateEntry::stale);
  if (stale == updates.end() && !updates.empty() && updates[0].optimizers > 0)
    loop.held(CheckId::optimizer_parameters, "that no optimiser holds stale copies of the model's parameters");
  if (stale == updates.end()) return;
  const std::optional<TrialRun> live = loop.rerun(repair::kLiveParameters, stale->step + 2);
  const bool mended =
      live && !live->failure && std::ranges::none_of(live->journals->front().updates, &UpdateEntry::stale);
  loop.report(
      CheckId::optimizer_parameters,
      {.code = kUpdateMismatch.name(),
       .message = "the optimiser holds parameters that the model no longer uses, so the model's own are never updated",
       .where = stale->site,
       .evidence = {"its parameters get no gradient, and the model's, of the same shapes, have no optimiser"},
       .fix = "make the optimiser after the model has been built, converted, copied and wrapped",
       .batch = stale->update},
      mended ? "given the model's own parameters, the optimiser finds their gradients" : "");
}

using Curve = std::vector<std::pair<double, double>>;  // progress, and the learning rate as a share of its peak

// Progress is the share of a run that ends by itself, and otherwise of the first epoch.
Curve curve_of(const RankJournal& journal, bool ends) {
  const auto first_end =
      std::ranges::find_if(journal.epoch_ends, [](const EpochEndEntry& end) { return end.step > 0; });
  const double length = ends                                                           ? journal.all_updates()
                        : first_end == journal.epoch_ends.end() || first_end->is_short ? 0
                                                                                       : first_end->update;
  Curve curve;
  double peak = 0;
  for (const UpdateEntry& update : journal.updates) {
    if (update.rates.empty() || update.sizes != journal.updates.front().sizes || length == 0) continue;
    if (update.update < journal.course().whole_epochs_until)
      curve.emplace_back(update.update / length, update.rates.front());
    peak = std::max(peak, update.rates.front());
  }
  for (auto& [progress, rate] : curve) rate = peak > 0 ? rate / peak : 0;
  return curve;
}

double mean_distance(const Curve& reference, const Curve& curve) {
  double sum = 0;
  int count = 0;
  for (const auto& [progress, rate] : curve) {
    const auto same = std::ranges::lower_bound(reference, progress - 1e-9, {}, &Curve::value_type::first);
    // Of the updates that were skipped, no rate is known.
    if (same != reference.end() &&
        (same == reference.begin() || same->first - progress < 0.02 || same->first - std::prev(same)->first < 0.2))
      std::tie(sum, count) = std::pair(sum + std::abs(same->second - rate), count + 1);
  }
  return count > 2 ? sum / count : NAN;
}

// How many updates come after the rate has fallen to nothing.
int updates_after_zero(const RankJournal& journal) {
  double peak = 0;
  for (const UpdateEntry& update : journal.updates) {
    if (update.rates.empty()) continue;
    if (update.rates.front() < 1e-3 * peak) return journal.all_updates() - update.update;
    peak = std::max(peak, update.rates.front());
  }
  return 0;
}

// One GPU may rightly have another peak, and more updates, so rates are compared as shares, at equal progress.
void check_schedule(Loop& loop) {
  const RankJournal& seen = loop.ranks()[0];
  if (seen.schedules.empty() || loop.runner.watched().gpus < 2) return;
  const bool steps_often = seen.schedules.size() > 3 * seen.updates.size() / 2;
  if (!steps_often && 4 * updates_after_zero(seen) < seen.all_updates())
    return loop.held(CheckId::schedule,
                     "that the scheduler steps once an update at most, and does not reach zero early");
  const std::optional<RankJournal> one = loop.on_one_gpu();
  const bool ends = one && one->ended_by_itself() && seen.ended_by_itself() && !one->course().has_short_epochs;
  const double distance = one ? mean_distance(curve_of(*one, ends), curve_of(seen, ends)) : NAN;
  if (std::isnan(distance))
    return loop.skipped(CheckId::schedule, "the learning-rate schedule, for want of an epoch on one GPU");
  if (distance < 0.08)
    return loop.held(CheckId::schedule, "the learning rate, as a share of its peak, against one GPU");
  const int gpus = loop.runner.watched().gpus;
  const std::optional<TrialRun> slower = loop.rerun(Repair(repair::kSlowSchedule).by(gpus));
  if (!slower || slower->failure ||
      !(mean_distance(curve_of(*one, ends), curve_of(slower->journals->front(), ends)) < distance / 3))
    return loop.skipped(CheckId::schedule,
                        "the learning-rate schedule, which differs from one GPU's in a way that may be meant");
  loop.report(
      CheckId::schedule,
      {.code = kUpdateMismatch.name(),
       .message = fmt::format("the learning-rate schedule runs {} times too fast", gpus),
       .where = seen.schedules.front().site,
       .evidence = {fmt::format("the scheduler steps {} times in {} updates", seen.schedules.size(),
                                seen.updates.size()),
                    fmt::format("at equal progress, the rate is on average {:.0f}% of its peak away from one GPU's",
                                100 * distance)},
       .fix = steps_often
                  ? "a scheduler that Accelerate has prepared steps once for each process: multiply its lengths by "
                    "`accelerator.num_processes`, or do not prepare it"
                  : "size the schedule by the updates that one rank makes; `len(loader)` is already that rank's share"},
      fmt::format("with one step of the scheduler in {}, the rate follows one GPU's", gpus));
}

const LoopCheck kStaleParametersCheck(60, check_stale_parameters);
const LoopCheck kScheduleCheck(61, check_schedule);

}  // namespace

}  // namespace dpcheck
