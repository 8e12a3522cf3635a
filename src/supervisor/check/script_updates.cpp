#include "supervisor/check/script_updates.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "supervisor/judge/script_steps.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

struct StepDifference {
  double share = 0;  // of the reference's step
  double ratio = 1;  // of their lengths
  bool is_known = false;
};

// By how far each tensor has moved. Adam and its like make a full step of a gradient that is only noise.
StepDifference compare_step(const StepEntry& wanted, const StepEntry& got, double noise) {
  if (wanted.moves.empty() || wanted.moves.size() != got.moves.size()) return {};
  const double largest = std::ranges::max(wanted.gradients);
  double error = 0;
  double length = 0;
  double own_length = 0;
  for (size_t i = 0; i < wanted.moves.size(); ++i) {
    if (wanted.gradients.at(i) <= noise * largest) continue;
    error = std::hypot(error, wanted.moves[i] - got.moves[i]);
    length = std::hypot(length, wanted.moves[i]);
    own_length = std::hypot(own_length, got.moves[i]);
  }
  return length > 0 ? StepDifference{error / length, own_length / length, true} : StepDifference();
}

// The collective that the optimiser makes itself, if any.
Location line_of_step(const RankJournal& journal, const StepEntry& step) {
  const auto own = std::ranges::find_if(journal.collectives, &CollectiveEntry::in_step);
  return own != journal.collectives.end() ? own->site : step.site;
}

}  // namespace

// Clipping hides a wrong factor, so it was off until now.
void check_clipping(Judge& judge, Loop& loop, const Investigation& sound) {
  Trial clipped = sound.trial;
  if (clipped.repairs.erase(repair::kNoClipping) == 0) return;
  if (sound.against != Against::whole || clipped.has(repair::kMeanOfRanks))
    return loop.skipped(CheckId::clipping, "the gradients after clipping, since the reference's have another norm");
  const Outcome outcome = judge.assess(clipped, Against::whole);
  if (outcome.raises() || outcome.reference_failed)
    return loop.skipped(CheckId::clipping, "the gradients after clipping, since that rerun fails");
  if (outcome.agrees()) return loop.held(CheckId::clipping, "the same gradients after clipping");
  const RankJournal& most =
      *std::ranges::max_element(loop.ranks(), {}, [](const RankJournal& journal) { return journal.clips.size(); });
  loop.report(
      CheckId::clipping,
      {.code = kUpdateMismatch.name(),
       .message = "the gradients are clipped by another norm than on one GPU",
       .where = most.clips.front().site,
       .evidence = {outcome.differences.empty() ? "the ranks' gradients differ after clipping"
                                                : "after clipping, " + describe_difference(outcome.differences.back())},
       .fix = loop.sharding
                  ? "clip by the norm of the whole gradient: call FSDP's own `model.clip_grad_norm_`, or sum the "
                    "squared norms of the ranks' parts, with each copy counted once"
                  : "clip once, on every rank, after the gradients have been averaged and before the optimiser's step",
       .batch = outcome.step()},
      "without clipping, all gradients agree");
}

void check_steps(Judge& judge, Loop& loop, const Investigation& sound) {
  if (loop.ranks()[0].updates.empty() || loop.ranks()[0].updates[0].optimizers == 0) return;
  const Trial reference = judge.reference_for(sound.trial, sound.against);
  const TrialRun one = judge.run_kept(reference);
  const std::vector<StepEntry>& wanted = one.journals->front().steps;
  const std::vector<StepEntry>& got = sound.outcome.run.journals->front().steps;
  const size_t count = std::min<size_t>({wanted.size(), got.size(), size_t(matching_steps(one, sound.outcome.run))});
  if (count == 0) return loop.skipped(CheckId::steps, "the optimiser's steps, since the model is large or sharded");
  if (sound.trial.has(repair::kMeanOfRanks) && !sound.trial.has(repair::kAverageGradients))
    return loop.skipped(CheckId::steps, "the optimiser's steps, since the reference's gradients have another norm");
  const auto [noise, bound] =
      sound.trial.precision == Precision::float64 ? std::pair(1e-9, 0.02) : std::pair(1e-2, 0.2);
  int compared = 0;
  for (size_t step = 0; step < count; ++step) {
    const StepDifference difference = compare_step(wanted[step], got[step], noise);
    compared += difference.is_known ? 1 : 0;
    if (!(difference.share > bound)) continue;
    Trial again = reference;
    again.reseed = 1;
    const TrialRun control = judge.runner().run(again);
    if (control.journals->empty() || control.journals->front().steps.size() <= step ||
        compare_step(wanted[step], control.journals->front().steps[step], noise).share > bound / 10)
      return loop.skipped(CheckId::steps, "the optimiser's steps, since two runs of the reference make different ones");
    return loop.report(
        CheckId::steps,
        {.code = kUpdateMismatch.name(),
         .message = std::abs(difference.ratio - 1) > bound
                        ? fmt::format("the optimiser's step is {:.3g} times one GPU's", difference.ratio)
                        : "the optimiser moves the weights otherwise than on one GPU",
         .where = line_of_step(loop.ranks()[0], got[step]),
         .evidence = {fmt::format("in update {}, both have the same weights, learning rate and other settings",
                                  step + 1)},
         .fix = "an optimiser that reduces the gradients itself must average them over the ranks, and take any norm "
                "after that",
         .batch = static_cast<int>(step)});
  }
  if (compared == 0)
    return loop.skipped(CheckId::steps, "the optimiser's steps, since those that were compared move nothing");
  loop.held(CheckId::steps, fmt::format("how far the optimiser moves each tensor in {}, with the same learning rate",
                                        counted(compared, "step")));
}

}  // namespace dpcheck
