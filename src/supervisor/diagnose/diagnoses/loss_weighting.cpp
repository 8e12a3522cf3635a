// If the whole batch's gradient is a weighted sum of the shards' loss terms, then only the weights are wrong.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/split/split_findings.h"

namespace dpcheck {

const Code kLossWeighting(
    {.name = "loss-weighting", .place = 190, .may_be_intended = true, .lies_in_loss = true, .text = R"entry(
The shards' losses do not add up to the loss of the batch.

DDP averages the ranks' gradients, so a summed loss comes out N times too small. An average of the shards' means is off
whenever they count different numbers of rows or tokens, and is NaN when one counts none. Under DataParallel, a scalar
loss returned by `forward` arrives as a vector.

Under DataParallel, return per-row losses, or a sum and a count, and divide outside. Under DDP, take a mean if all ranks
count the same; otherwise divide each rank's sum by the count averaged over the ranks.

@@ --strategy ddp
 import torch
 from torch import nn


 def model():
     return nn.Linear(3, 2)


 def batches():
     yield torch.randn(8, 3)


 def step(model, batch, device):
-    return model(batch.to(device)).square().sum()
+    return model(batch.to(device)).square().mean()
)entry"});

namespace {

constexpr const char* kMeanOfMeans =
    "sum the loss in each shard, and divide by the count of the whole batch (under DDP, by the count's mean over the "
    "ranks)";

Trial with_terms(const FailedTrial& given) {
  Trial series = given.trial;
  series.wrapping = Wrapping::series;
  series.devices = given.judge.gpus_for_study(series);
  series.probes.insert(Probe::terms);
  return series;
}

Location place_of_term(const FailedTrial& given, const TrialRun& run, int ordinal) {
  for (const Event& term : run.events(Event::Kind::reduction)) {
    if (term.replica >= 0 && term.step == given.step() && term.subject == std::to_string(ordinal) && term.where.known())
      return term.where;
  }
  return given.place();
}

std::string describe_weights(const Join& join) {
  if (join.how == Join::How::same) return "taken once";
  if (join.how == Join::How::sum) return "summed";
  return "weighted by " + (join.weights == Join::Weights::rows
                               ? "their shards' rows"
                               : fmt::format("their shards' counts in `{}`", join.guide));
}

// A mean of the shards' means stays near the reference's loss. Their sum is N times as large.
bool is_near_reference(const FailedTrial& given) {
  return std::ranges::all_of(given.outcome.differences, [](const JudgedTensor& one) {
    return one.error.mismatch == TensorError::Mismatch::none &&
           (one.error.role != TensorRole::loss || one.error.error_l2 < 0.4 * one.error.norm_l2);
  });
}

// DataParallel hands back a vector of the replicas' scalars.
std::optional<Diagnosis> join_replicas_losses(const FailedTrial& given) {
  const PlanSearch search = search_for(given);
  Trial trial = given.trial;
  if (trial.plan.rows_from.empty())
    std::tie(trial.plan.rows_from, trial.plan.rows_axis) = std::tie(search.plan.rows_from, search.plan.rows_axis);
  // This replaces a join that fitted an earlier batch by chance. A count of 0, for one, fits any join.
  for (const auto& [path, join] : search.reductions) trial.plan.joins.insert_or_assign(path, join);
  if (trial.plan.joins == given.trial.plan.joins || !given.helps(trial)) return std::nullopt;

  const auto& [path, join] = *search.reductions.begin();
  const std::string& shape = search.seen.at(path);
  if (shape != "shape ()" && shape != "shape (1)") {
    return Diagnosis{
        {{kWrongGatherAxis.name(),
          fmt::format("`{}` has no batch axis, yet the wrapper joins one copy of it from each replica", path),
          given.place(),
          path,
          {"on one GPU it has " + shape},
          "take it from `model.module` in the step, or reduce the copies there",
          "the copies " + describe_weights(join)}},
        trial};
  }
  const bool raised = given.raised() && given.failure().step == given.step();
  // Blames the line that takes each shard's mean, or for sums, the line that adds the shards' losses up.
  const Location term =
      join.how == Join::How::sum ? given.place() : place_of_term(given, given.watch(with_terms(given)), 0);
  return Diagnosis{{{.code = kLossWeighting.name(),
                     .message = fmt::format(
                         fmt::runtime(raised ? "`{}` comes back as a vector, with one value from each replica"
                                             : "the replicas' values of `{}` are not combined into the whole batch's"),
                         path),
                     .where = raised && given.failure().where.known() ? given.failure().where : term,
                     .subject = path,
                     .fix = "return the summed loss and its count from forward, and divide their totals in the step; "
                            "`.mean()` of the vector is right only while every shard has the same count",
                     .repair = "the replicas' values " + describe_weights(join),
                     .warning = !raised && join.how == Join::How::mean && is_near_reference(given)}},
                   trial};
}

double fit_tolerance(const FailedTrial& given) { return given.trial.precision == Precision::float64 ? 1e-7 : 1e-4; }

// A script's terms are wanted for all its steps, so that a rerun can weigh them.
TrialRun run_with_terms(const FailedTrial& given) {
  Trial series = with_terms(given);
  series.probes.insert(Probe::provenance);
  return given.is_script() ? given.judge.run_kept(series) : given.watch(series);
}

TermFit fit_step(const FailedTrial& given, const Trial& reference, int step) {
  const TrialRun series = run_with_terms(given);
  const TrialRun wanted = given.judge.run_kept(reference);
  if (series.records.empty() || wanted.records.empty()) return {};
  std::vector<Descriptor> records{wanted.records.front(), given.outcome.run.records.at(0)};
  records.insert(records.end(), series.records.begin(), series.records.end());
  TermFit fit = given.runner().compute(FitTerms{step}, records);
  // Such terms are sums of other terms, or no part of the loss.
  const double largest =
      fit.terms.empty() ? 0 : std::abs(std::ranges::max(fit.terms, {}, [](const TermFit::Term& term) {
                                         return std::abs(term.wanted);
                                       }).wanted);
  std::erase_if(fit.terms, [&](const TermFit::Term& term) {
    return term.finite && std::abs(term.wanted) < 1e-6 * largest && !(std::abs(term.got) > 1e-6 * largest);
  });
  return fit;
}

TermFit fit_step(const FailedTrial& given, int step) {
  return fit_step(given, given.judge.reference_for(given.trial, Against::whole), step);
}

// A loss that is divided by the script's own batch size grows with the rows that the reference was given.
bool has_fixed_divisor(const FailedTrial& given, const TermFit::Term& term) {
  const Trial alone = given.judge.reference_for(given.trial, Against::whole);
  const TrialRun joined = given.judge.run_kept(alone);
  if (joined.journals->empty() || joined.journals->front().enlarged.empty() || given.trial.has(repair::kMeanOfRanks))
    return false;
  // A reference with as many ranks cannot show a factor at all.
  if (alone.feed.reference_ranks == given.trial.gpus) return std::abs(term.wanted / term.got - given.trial.gpus) < 1e-4;
  if (alone.feed.deal != Deal::joined || std::abs(term.wanted - 1) < 1e-4 || !divides_by_batch_size(given))
    return false;
  return std::ranges::any_of(
      fit_step(given, alone.with(Deal::first), given.step()).terms, [&](const TermFit::Term& own) {
        return own.shard == 0 && own.ordinal == term.ordinal && std::abs(own.wanted / term.wanted - 1) < 1e-4;
      });
}

// The script itself is run again, with each term's gradient scaled to what the reference gives it.
Diagnosis weigh_again(const FailedTrial& given, const Finding& finding) {
  Trial trial = given.trial;
  for (int step = given.step(); step < std::ssize(trial.batches); ++step) {
    for (const TermFit::Term& term : fit_step(given, step).terms) {
      if (std::isfinite(term.wanted / term.got))
        trial.repairs.insert(Repair(repair::kWeighTerm).by(step, term.shard, term.ordinal, term.wanted / term.got));
    }
  }
  // Another fault may raise in a later step.
  const auto is_mended = [&](const Outcome& after) {
    return after.agrees() || (after.raises() && after.differences.empty() && after.moved_on_from(given.outcome) &&
                              after.step() > given.step());
  };
  if (trial != given.trial && is_mended(given.assess(trial))) return {{finding}, trial};
  // Terms that are alike, as a mixup's under constant draws, share their weights at random. A common factor still fits.
  for (const double divisor : {1.0 * given.trial.gpus, 1.0 / given.trial.gpus}) {
    const Trial scaled = given.trial.with(Repair(repair::kMeanOfRanks).by(divisor));
    if (given.on_ranks() && !finding.warning && given.assess(scaled).agrees()) return {{finding}, scaled};
  }
  return {.findings = {finding}, .repaired = given.trial, .against_series = true, .tentative = true};
}

std::optional<Diagnosis> weigh_losses(const FailedTrial& given) {
  if (given.trial.wrapping != Wrapping::wrapper || given.against != Against::whole) return std::nullopt;
  if (given.on_replicas()) {
    if (std::optional<Diagnosis> joined = join_replicas_losses(given)) return joined;
  }
  if (!is_only_weighting(given)) return std::nullopt;
  const TermFit fit = fit_step(given, given.step());
  const auto empty = std::ranges::find(fit.terms, false, &TermFit::Term::finite);
  const bool not_finite = std::isnan(fit.candidate_residual) || empty != fit.terms.end();
  const auto misweight = [](const TermFit::Term& term) {
    return std::abs(term.got - term.wanted) / (std::abs(term.got) + std::abs(term.wanted) + 1e-9);
  };
  const TermFit::Term worst = empty != fit.terms.end() ? *empty : *std::ranges::max_element(fit.terms, {}, misweight);
  const bool gradients_differ = std::ranges::count(given.outcome.differences, TensorRole::gradient,
                                                   [](const JudgedTensor& one) { return one.error.role; }) > 0;
  if (!not_finite && gradients_differ && misweight(worst) < 10 * fit_tolerance(given))
    return std::nullopt;  // the weights are right
  if (given.is_script() && given.on_ranks() && !not_finite && has_fixed_divisor(given, worst))
    return Diagnosis{.repaired = given.trial.with(Repair(repair::kMeanOfRanks).by(given.trial.gpus))};

  const std::string shard = given.on_ranks() ? "rank" : "replica";
  Finding finding{.code = kLossWeighting.name(),
                  .message = not_finite ? "a shard with nothing to average has a loss of 0/0"
                                        : "the shards' losses are not weighted as the whole batch weights their rows",
                  .where = place_of_term(given, run_with_terms(given), worst.ordinal),
                  .subject = "loss",
                  .fix = kMeanOfMeans,
                  .repair = "the shards' losses weighted anew"};
  std::set<long> ratios;
  for (const TermFit::Term& term : fit.terms) {
    if (not_finite || term.ordinal != worst.ordinal || term.shard < 0) continue;
    ratios.insert(std::lround(1e4 * term.wanted / term.got));
    if (term.shard < 4)
      finding.evidence.push_back(fmt::format("{} {}'s term counts {:.4g} times, and in the whole batch {:.4g} times",
                                             shard, term.shard, term.got, term.wanted));
  }
  // In a mean of means, what one shard has too much another has too little.
  const auto total = [&](double TermFit::Term::* weight) {
    return std::transform_reduce(fit.terms.begin(), fit.terms.end(), 0.0, std::plus(), std::mem_fn(weight));
  };
  finding.warning = !not_finite && std::abs(total(&TermFit::Term::got) / total(&TermFit::Term::wanted) - 1) < 0.3 &&
                    ratios.size() > 1;
  // A count that the loop took before the model's call misses the rows that were dealt later, so any factor may appear.
  if (given.trial.feed.deals_variables && ratios.size() == 1 && *ratios.begin() != 10000L * given.trial.gpus &&
      *ratios.begin() != std::lround(1e4 / given.trial.gpus))
    return Diagnosis{.findings = {finding}, .tentative = true};
  if (ratios.size() == 1 && *ratios.begin() != 10000) {
    finding.message = fmt::format("the gradient is {:.3g} times the whole batch's", worst.got / worst.wanted);
    finding.fix =
        given.on_ranks()
            ? "DDP averages the ranks' gradients: take a mean over rows, or multiply a summed loss by the world size"
            : "take the mean of the replicas' means, or the sum of their sums";
    const std::optional<Location> scaled = given.is_script() && worst.got < worst.wanted
                                               ? line_that_scales(given, worst.got / worst.wanted)
                                               : std::nullopt;
    if (scaled) {
      if (*scaled != finding.where) finding.related.push_back({finding.where, "the rows' losses are reduced here"});
      finding.where = *scaled;
      finding.evidence.emplace_back("this line gives the loss that factor, and on one GPU it does not");
      finding.fix = given.on_ranks() ? "leave that factor out: DDP averages the ranks' gradients already"
                                     : "leave that factor out: the replicas' sums add up to the whole batch's already";
    }
  }
  if (given.is_script() && !finding.warning) {
    if (std::optional<Diagnosis> of_trainer = blame_trainer(given, finding)) return of_trainer;
  }
  if (given.is_script()) return weigh_again(given, finding);
  return Diagnosis{.findings = {finding}, .repaired = given.trial, .against_series = true, .proven = true};
}

const Experiment kWeighLossesExperiment(Stage::split, 70, weigh_losses);

}  // namespace

bool is_only_weighting(const FailedTrial& given) {
  const std::vector<JudgedTensor>& differences = given.outcome.differences;
  if (differences.empty() || differences.front().error.role == TensorRole::output ||
      differences.front().error.role == TensorRole::buffer)
    return false;
  const TermFit fit = fit_step(given, given.step());
  const bool not_finite = std::isnan(fit.candidate_residual) || !std::ranges::all_of(fit.terms, &TermFit::Term::finite);
  return !fit.terms.empty() && fit.reference_residual < fit_tolerance(given) &&
         (not_finite || fit.candidate_residual < fit_tolerance(given));
}

}  // namespace dpcheck
