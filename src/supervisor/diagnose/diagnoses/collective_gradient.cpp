// Collectives in the forward pass that autograd cannot see: give them the gradient that they lack.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {
namespace {

// The loss is right, so the forward pass is, and something is missing on the way back.
bool only_gradients_differ(const FailedTrial& given) {
  return given.on_ranks() && !given.outcome.differences.empty() &&
         given.outcome.differences.front().error.role == TensorRole::gradient;
}

Finding finding_at(const Event& event, const std::string& operation, const std::string& subject) {
  return {.code = "collective-without-gradient",
          .message = fmt::format("`{}` passes no gradient back, so {} misses what the other ranks' losses owe it",
                                 operation, quoted_or(subject, "its input")),
          .where = event.where,
          .subject = subject,
          .fix = fmt::format(
              "use `torch.distributed.nn.functional.{}`, whose backward sums the gradients over the ranks", operation),
          .repair = "a gradient through the " + operation};
}

}  // namespace

std::optional<Diagnosis> differentiate_collectives(const FailedTrial& given) {
  if (!only_gradients_differ(given) || given.trial.spread.differentiable_collectives) return std::nullopt;
  const std::vector<Event> blind = given.watch(given.trial).events(Event::Kind::blind_collective);
  Trial trial = given.trial;
  trial.spread.differentiable_collectives = true;
  if (blind.empty() || !given.helps(trial)) return std::nullopt;
  return Diagnosis{{finding_at(blind.front(), blind.front().detail, blind.front().subject)}, trial};
}

// Under no_grad, or inside a custom Function, no gradient can be added. Then only elimination speaks.
std::optional<Diagnosis> blind_collective(const FailedTrial& given) {
  if (!only_gradients_differ(given)) return std::nullopt;
  Trial by_hand = given.trial;
  by_hand.wrapping = Wrapping::series;
  const std::vector<Event> blind = given.watch(by_hand).events(Event::Kind::blind_collective);
  if (blind.empty() || !given.judge.assess(given.trial, Against::series).agrees()) return std::nullopt;
  return Diagnosis{.findings = {finding_at(blind.front(), blind.front().detail, blind.front().subject)},
                   .repaired = given.trial,
                   .against_series = true,
                   .tentative = true};
}

}  // namespace dpcheck::experiments
