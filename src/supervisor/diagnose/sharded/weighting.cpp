// A sharded script whose layers are right, and whose rows or gradients are weighted otherwise than on one GPU.
#include <fmt/format.h>

#include <array>
#include <cmath>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/sharded/forward_trace.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

// The distance of the gradients from one GPU's, as a share of their norms, if that is the same for all.
std::optional<double> common_distance(const FailedTrial& given, const std::vector<JudgedTensor>& tensors) {
  std::vector<double> distances;
  for (const auto& [error, bound] : tensors) {
    if (error.step == given.step() && error.role == TensorRole::gradient && !bound.truly_zero)
      distances.push_back(error.error_l2 / error.norm_l2);
  }
  if (distances.empty() || given.outcome.desync) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(distances);
  return most - least < (given.trial.precision == Precision::float64 ? 1e-7 : 2e-2) * most ? std::optional(distances[0])
                                                                                           : std::nullopt;
}

// Factors are ratios of small counts, and rounding must not stay in them.
double simplest_near(double factor, double rounding) {
  for (int divisor = 1; divisor <= 64; ++divisor) {
    if (const double near = std::round(factor * divisor) / divisor; std::abs(near - factor) < rounding * factor)
      return near;
  }
  return factor;
}

std::array<double, 2> factors_at(const FailedTrial& given, double distance) {
  const double rounding = given.trial.precision == Precision::float64 ? 1e-4 : 5e-3;
  return {simplest_near(1 - distance, rounding), simplest_near(1 + distance, rounding)};
}

Location loss_line(const FailedTrial& given) {
  const std::vector<JournalEntry>& backwards = first_run_of(given).back().backwards;
  return backwards.empty() ? given.place() : backwards.front().site;
}

std::optional<Diagnosis> fit_factor(const FailedTrial& given) {
  const std::optional<double> distance = common_distance(given, given.outcome.tensors);
  if (!distance || given.trial.has(repair::kMeanOfRanks)) return std::nullopt;
  for (const double factor : factors_at(given, *distance)) {
    const Trial trial = given.trial.with(Repair(repair::kMeanOfRanks).by(1 / factor));
    if (factor <= 0 || !given.assess(trial).agrees()) continue;
    // A sum that is divided by the script's own batch size grows with the rows that the reference was given.
    const TrialRun one = given.judge.run_kept(given.judge.reference_for(given.trial, Against::whole));
    const std::vector<SpreadOperator> operators = trace_forward(given, given.trial).operators;
    const bool divides_a_sum =
        !operators.empty() && operators.back().name() == "div" && operators.back().gives(SpreadValue::State::partial);
    if (divides_a_sum && !one.journals->front().enlarged.empty() && divides_by_batch_size(given))
      return Diagnosis{.repaired = trial};
    const Finding finding{
        .code = kLossWeighting.name(),
        .message = fmt::format("every gradient is {:.3g} times one GPU's", factor),
        .where = loss_line(given),
        .subject = "loss",
        .fix = given.is_sharded_script()
                   ? "divide just once: FSDP averages over its ranks, and a pipeline's schedule over its micro-batches "
                     "unless it has `scale_grads=False`"
                   : "give DeepSpeed the plain mean of each micro-batch: it averages over the ranks and the "
                     "accumulation itself",
        .repair = "that factor taken out"};
    return blame_trainer(given, finding).value_or(Diagnosis{{finding}, trial});
  }
  return std::nullopt;
}

// An expert's gradient needs no all_reduce, since the tokens of all ranks come to it. So it often misses the mean too.
std::optional<Diagnosis> fit_factor_of_some(const FailedTrial& given) {
  const std::optional<double> distance = common_distance(given, given.outcome.differences);
  if (!distance || given.trial.has(repair::kMeanOfRanks)) return std::nullopt;
  std::vector<std::string> names;
  for (const auto& [error, bound] : given.outcome.differences) {
    if (error.step == given.step() && error.role == TensorRole::gradient) names.push_back(error.name);
  }
  for (const double factor : factors_at(given, *distance)) {
    if (factor <= 0) continue;
    Trial trial = given.trial;
    for (const std::string& name : names) trial.repairs.insert(Repair(repair::kMeanOfRanks, name).by(1 / factor));
    if (!given.helps(trial)) continue;
    return Diagnosis{{{.code = kLossWeighting.name(),
                       .message = fmt::format("the gradient of {} is {:.3g} times one GPU's, and the others are right",
                                              quoted_list(names), factor),
                       .where = given.outcome.run.journals->front().updates.at(given.step()).site,
                       .subject = names.front(),
                       .fix = "a weight that serves the rows of all ranks, such as an expert's, gets the sum of their "
                              "losses: divide its gradient by the number of ranks, once",
                       .repair = "that factor taken out"}},
                     trial};
  }
  return std::nullopt;
}

// It comes early, since DeepSpeed starts slowly, and in half precision no sum of terms would fit.
std::optional<Diagnosis> fit_engines_factor(const FailedTrial& given) {
  const bool has_engine = given.is_script() && given.on_ranks() && !first_run_of(given).front().engines.empty();
  return has_engine && given.against == Against::whole && !given.outcome.raises() ? fit_factor(given) : std::nullopt;
}

std::optional<Diagnosis> take_raw_gradients(const FailedTrial& given) {
  const Trial trial = given.trial.with(repair::kRawGradients);
  if (trial == given.trial || !given.assess(trial).agrees()) return std::nullopt;
  return Diagnosis{
      {{.code = kUpdateMismatch.name(),
        .message = "the gradients are right after backward, and are then changed otherwise than on one GPU",
        .where = given.outcome.run.journals->front().updates.at(given.step()).site,
        .fix = "whatever is computed from all gradients, such as their norm, must be summed over the ranks' parts, "
               "with each copy counted once",
        .repair = "the gradients as backward leaves them"}},
      trial};
}

// The first wrong operator combines rows. If it gives a scalar, the fault is a mean of means; otherwise rows interact.
std::optional<Diagnosis> join_rows(const FailedTrial& given) {
  const ForwardTrace trace = trace_forward(given, given.trial);
  const SpreadOperator* wrong = trace.first_wrong();
  if (wrong == nullptr || given.outcome.desync) return std::nullopt;
  const bool is_mean = wrong->results[0].whole.empty();
  const Trial together = given.trial.with(repair::kWholeBatches);
  const bool mended = together != given.trial && given.assess(together).agrees();
  if (!mended && !is_mean) return std::nullopt;
  const bool is_near = std::ranges::all_of(given.outcome.differences, [](const JudgedTensor& one) {
    return one.error.mismatch == TensorError::Mismatch::none;
  });
  Finding finding{
      .code = is_mean ? kLossWeighting.name() : kRowsInteract.name(),
      .message =
          is_mean ? "the losses of the ranks or micro-batches are not weighted as the whole batch weights their rows"
                  : fmt::format("`{}` gives a row another result when the other ranks' rows are absent", wrong->name()),
      .where = wrong->where,
      .evidence = {"every operator before it agrees"},
      .fix = is_mean ? "sum the loss in each part, and divide by the count of the whole batch"
                     : "gather the rows of all ranks first, with `torch.distributed.nn.functional.all_gather`",
      .repair = "the rows of all ranks on each",
      .warning = is_near && (is_mean || wrong->where.module.empty())};
  return Diagnosis{{finding}, mended ? std::optional(together) : std::nullopt};
}

const Experiment kFitFactorExperiment(Stage::sharded, 70, fit_factor);
const Experiment kFitFactorOfSomeExperiment(Stage::sharded, 75, fit_factor_of_some);
const Experiment kFitEnginesFactorExperiment(Stage::arguments, 60, fit_engines_factor);
const Experiment kRawGradientsExperiment(Stage::sharded, 80, take_raw_gradients);
const Experiment kJoinRowsExperiment(Stage::sharded, 90, join_rows);

}  // namespace
}  // namespace dpcheck
