#include "supervisor/diagnose/investigation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/diagnose/shrink.h"
#include "supervisor/diagnose/user_code.h"
#include "supervisor/input/codes.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int kMostRounds = 12;

// CUDA's and its libraries' errors may come from any earlier kernel, even another replica's.
bool is_opaque(const FailedTrial& given) {
  return given.raised() &&
         std::ranges::any_of(std::array{"CUDA error", "CUDNN_STATUS", "CUBLAS_STATUS"},
                             [&](auto sign) { return given.failure().message.find(sign) != std::string::npos; });
}

// Unmasking. On a real GPU an error may be opaque, come late and ruin the process. If virtual GPUs fail too,
// the experiments run there, where it is none of these.
FailedTrial unmasked(const FailedTrial& given) {
  // Scripts and large batches are slow on virtual GPUs, so they go there only for an opaque error.
  const bool is_worth_it = given.is_script() ? is_opaque(given) : !is_real(given.judge.reference_devices);
  if (!is_real(given.trial.devices) || !is_worth_it || given.raised(Failure::Kind::out_of_memory) ||
      given.raised(Failure::Kind::hang))
    return given;
  Trial trial = given.trial;
  trial.devices = Devices::virtual_gpu;
  try {
    Outcome outcome = given.assess(trial);
    const bool is_alike = given.is_script() ? outcome.raises() && outcome.step() == given.outcome.step()
                                            : !outcome.agrees() && outcome.step() <= given.step();
    if (is_alike) return {given.judge, trial, given.against, std::move(outcome)};
  } catch (const CannotCheck&) {
    return given;  // virtual GPUs lack something that the model needs
  }
  return given;
}

const BatchRecipe& batch_at(const Trial& trial, int step) {
  return trial.batches.at(std::min<size_t>(std::max(step, 0), trial.batches.size() - 1));
}

std::string describe_trial(const FailedTrial& given) {
  const Trial& trial = given.trial;
  if (given.is_script()) {
    const std::string step = given.outcome.step() < 0
                                 ? "before the first update"
                                 : fmt::format("in update {}", batch_at(trial, given.step()).index + 1);
    if (trial.wrapping == Wrapping::whole) return "it fails on one GPU, " + step;
    return fmt::format("{}on {} GPUs ({}) it {} {}",
                       given.against != Against::whole  ? ""
                       : trial.feed.reference_ranks > 1 ? "against the same rows dealt otherwise, "
                                                        : "against one GPU with the same rows, ",
                       trial.gpus, to_string(trial.devices), given.outcome.raises() ? "fails" : "differs", step);
  }
  const std::string batch = fmt::format("batch {}", trial.batches.at(given.step()).index);
  if (given.against == Against::nothing) return "fails on one device, " + batch;
  const auto mends = [](const Repair& one) {
    return one.name != repair::kOtherDraws.name && one.name != repair::kSettleTies.name;
  };
  const char* passes =
      std::ranges::none_of(trial.reference_repairs(), mends) ? "passes" : "with the repairs so far, passes";
  if (trial.wrapping == Wrapping::whole)
    return fmt::format("{} on CPU; fails on 1 GPU ({}), {}", passes, to_string(trial.devices), batch);
  std::string text = fmt::format("{} on CPU and 1 GPU; fails on {} GPUs ({}, {}), {}", passes, trial.gpus,
                                 to_string(trial.strategy), to_string(trial.devices), batch);
  const std::vector<int64_t> shards = shard_rows(given.outcome.run, given.step());
  return shards.empty() ? text : fmt::format("{}, shards of {} rows", text, fmt::join(shards, " + "));
}

std::string describe_symptom(const FailedTrial& given) {
  const std::vector<JudgedTensor>& differences = given.outcome.differences;
  if (given.outcome.raises() && (differences.empty() || given.outcome.desync)) return "raised: " + own_error(given);
  if (differences.empty()) return "";
  const auto others = std::ranges::count(differences, differences[0].error.step,
                                         [](const JudgedTensor& one) { return one.error.step; }) -
                      1;
  return fmt::format("nothing raised, but {}{}", describe_difference(differences[0]),
                     others > 0 ? fmt::format(" ({} too)", counted(others, "other tensor")) : "");
}

void complete(Finding& finding, const FailedTrial& given, bool shows, const std::vector<std::string>& accept) {
  const BatchRecipe& batch = batch_at(given.trial, given.step());
  finding.trial = given.trial;
  finding.batch = batch.index;
  finding.raised = given.outcome.raises();
  finding.derived = batch.derived;
  if (finding.replica < 0 && shows) finding.replica = given.failure().replica;
  move_to_user_line(finding, given);
  std::vector<std::string> lead{describe_trial(given)};
  const bool said_already = finding.message.ends_with(first_line(given.failure().message)) && given.outcome.raises();
  if (shows && !said_already && !given.raised(Failure::Kind::collective) && !describe_symptom(given).empty())
    lead.push_back(describe_symptom(given));
  if (const std::optional<double> quantile = given.trial.number_of(repair::kOtherDraws))
    lead.push_back(fmt::format("it shows when random draws come out {}", *quantile < 0.5 ? "low" : "high"));
  finding.evidence.insert(finding.evidence.begin(), lead.begin(), lead.end());
  finding.of_stand_in =
      code_named(finding.code).entry().lies_in_loss && !given.runner().description().sees_loss && !finding.raised;
  finding.weigh(accept);
}

struct Round {
  FailedTrial given;
  Diagnosis diagnosis;
};

// Frozen norms and held state leave the real thing unchecked, so what is accepted is checked again without them.
bool return_to_accepted(Investigation& state, const std::vector<Round>& rounds) {
  const bool any_accepted = std::ranges::any_of(
      rounds, [](const Round& round) { return std::ranges::any_of(round.diagnosis.findings, &Finding::accepted); });
  if (!any_accepted || rounds.front().given.is_sharded_script() || !state.trial.has(repair::kFreezeNorms)) return false;
  if (state.against == Against::whole) state.strict = state.trial;
  state.trial.repairs.erase(repair::kFreezeNorms);
  state.against = Against::series;
  return true;
}

void conclude(Investigation& state, std::vector<Round>& rounds, const InvestigationOptions& options) {
  const auto gradients = std::ranges::count_if(state.outcome.tensors, [](const JudgedTensor& one) {
    return one.error.step == 0 && one.error.role == TensorRole::gradient;
  });
  for (auto& [given, diagnosis] : rounds) {
    std::vector<BatchRecipe> smallest;
    for (Finding& finding : diagnosis.findings) {
      const bool agreed = !state.blocked() && diagnosis.repaired.has_value();
      if (!diagnosis.tentative && (diagnosis.proven || agreed)) {
        const bool alone = rounds.size() == 1 && diagnosis.findings.size() == 1;
        const std::string result = !agreed         ? "that rerun agrees"
                                   : gradients > 1 ? fmt::format("all {} gradients agree", gradients)
                                                   : "the step passes";
        finding.confirm(fmt::format("with {}{}, {}", finding.repair, alone ? "" : " and the other repairs", result));
      }
      if (!finding.accepted && options.wants_shrunk(finding)) {
        const bool curable = agreed && state.trial.batches == given.trial.batches;
        Trial cured = state.trial;
        cured.devices = given.trial.devices;
        if (smallest.empty()) smallest = shrink(given, curable ? std::optional(cured) : std::nullopt, state.against);
        finding.smallest = smallest;
        finding.shrunk_to = describe_size(smallest, given.runner().description());
      }
      if (!state.findings.empty()) finding.behind = static_cast<int>(state.findings.size()) - 1;
      state.findings.push_back(finding);
    }
  }
}

}  // namespace

Finding without_cause(const Trial& trial, const Outcome& outcome) {
  const Failure failure = outcome.run.failure.value_or(Failure());
  return {.code = kUnexplained.name(),
          .message = !outcome.differences.empty() ? describe_difference(outcome.differences.front())
                     : outcome.raises()           ? first_line(failure.message)
                                                  : "the ranks end the step unlike each other",
          .where = failure.where,
          .fix = "the search for its cause was cut short; give the check more time",
          .traceback = failure.traceback,
          .trial = trial,
          .batch = batch_at(trial, outcome.step()).index,
          .raised = outcome.raises()};
}

Investigation investigate(const FailedTrial& first, const InvestigationOptions& options) {
  Investigation state{{}, first.trial, first.against, first.outcome};
  std::vector<Round> rounds;
  for (int round = 0; round < kMostRounds; ++round) {
    if (state.outcome.agrees()) {
      if (!return_to_accepted(state, rounds)) break;
    } else {
      if (state.outcome.reference_failed) break;
      const FailedTrial seen{first.judge, state.trial, state.against, state.outcome};
      const FailedTrial studied = unmasked(seen);
      Diagnosis& diagnosis = rounds.emplace_back(Round{studied, diagnose(studied)}).diagnosis;
      for (Finding& finding : diagnosis.findings)
        complete(finding, seen, &finding == diagnosis.findings.data(), options.accept);
      state.skip = diagnosis.skip;
      if (!diagnosis.repaired || (diagnosis.against_series && state.against == Against::series)) break;
      state.trial = *diagnosis.repaired;
      state.trial.devices = first.trial.devices;
      if (diagnosis.against_series) state.against = Against::series;
    }
    state.outcome = first.judge.assess(state.trial, state.against);
  }
  conclude(state, rounds, options);
  return state;
}

}  // namespace dpcheck
