#include "supervisor/judge/judge.h"

#include <algorithm>
#include <set>

#include "supervisor/judge/ranks.h"
#include "supervisor/judge/script_steps.h"

namespace dpcheck {
namespace {

constexpr int kMostSamples = 8;
constexpr double kBeyondDoubt = 1000;  // times the bound: more samples will not change the verdict
constexpr int kSecondChances = 3;
constexpr double kCoarsestKernels = 128;           // times the bound
constexpr double kCoarsestError = 1e-3;            // of the norm
constexpr double kRepeatsApart = 16;               // times the bound, in the model's precision: both runs round
constexpr int64_t kKeptBytes = int64_t{1} << 30U;  // besides the latest large record
constexpr int64_t kLargeRecord = int64_t{16} << 20U;
constexpr size_t kMostKept = 24;

int64_t record_bytes(const TrialRun& run) { return run.ranks.empty() ? 0 : run.ranks[0].record_bytes; }

std::vector<JudgedTensor> differences_among(const std::vector<JudgedTensor>& tensors, const Trial& trial,
                                            bool is_script) {
  // A rank's outputs may be scaled or padded for that rank alone, so they decide only where there is no loss.
  std::set<int> with_loss;
  for (const auto& [error, bound] : tensors) {
    if (trial.has_ranks() && (error.role == TensorRole::loss || error.role == TensorRole::gradient))
      with_loss.insert(error.step);
  }
  std::vector<JudgedTensor> differences;
  std::ranges::copy_if(tensors, std::back_inserter(differences), [&](const JudgedTensor& one) {
    return one.differs() && (one.error.role != TensorRole::output || !with_loss.contains(one.error.step));
  });
  // A script may scale its gradients after backward, so its loss only shows where a difference begins.
  // The same goes for an output's shape, which the script may split by the number of GPUs.
  std::set<int> beyond_loss;
  for (const JudgedTensor& one : differences) {
    const auto is_gradient = [&](const JudgedTensor& other) {
      return other.error.step == one.error.step && other.error.role == TensorRole::gradient;
    };
    const bool is_shape = one.error.role == TensorRole::output && one.error.mismatch == TensorError::Mismatch::shape;
    if (one.error.role != TensorRole::loss && !(is_shape && std::ranges::any_of(tensors, is_gradient)))
      beyond_loss.insert(one.error.step);
  }
  if (is_script)
    std::erase_if(differences, [&](const JudgedTensor& one) { return !beyond_loss.contains(one.error.step); });
  return differences;
}

}  // namespace

Trial Judge::reference_for(const Trial& trial, Against against) const {
  Trial reference{.strategy = trial.strategy,
                  .devices = is_script() ? gpus_for_study(trial) : reference_devices,
                  .precision = reference_precision,
                  .batches = trial.batches,
                  .repairs = trial.reference_repairs()};
  std::tie(reference.reseed, reference.feed) = std::tie(trial.reseed, trial.feed);
  // One GPU has no wrapper, but a reference with ranks needs the same settings of DDP.
  for (const RepairKind& setting : {repair::kFindUnused, repair::kStaticGraph}) {
    if (trial.feed.reference_ranks > 1 && trial.has(setting)) reference.repairs.insert(setting);
  }
  // It shards its model there too, and flattening could cut a layer off from its updates.
  if (is_script() && trial.traits().shards_weights) reference.repairs.insert(repair::kNoFlattening);
  if (against == Against::series) {
    reference.wrapping = Wrapping::series;
    reference.devices = gpus_for_study(trial);
    reference.gpus = trial.gpus;
    reference.repairs = trial.repairs;
    reference.plan = trial.plan;
  }
  return reference;
}

// A run that is only ever held against `reference` need not keep its large tensors, and so it is cheaper.
RecordOptions Judge::recording_for(const Trial& trial, const std::optional<Trial>& reference) {
  if (!reference || !large_ || trial == *reference || is_script()) return {};
  const TrialRun run = run_kept(*reference);
  if (run.failure) return {};
  // The ranks' outputs decide nothing where there is a loss, and pooling them means sorting them.
  return {{run.records.front()}, trial.has_ranks() && std::ranges::all_of(run.ranks[0].steps, &StepSummary::has_loss)};
}

// NOLINTNEXTLINE(misc-no-recursion): the reference has none of its own
Judge::Kept& Judge::keep(const Trial& trial, const std::optional<Trial>& reference) {
  const bool is_shared = shares_references && trial.wrapping == Wrapping::whole;
  Trial alike = trial;
  const auto serves = [&](const Kept& one) {
    alike.strategy = is_shared && !one.run.failure ? one.trial.strategy : trial.strategy;
    return one.trial == alike && (!one.only_against || one.only_against == reference);
  };
  if (const auto found = std::ranges::find_if(kept_, serves); found != kept_.end()) {
    kept_.splice(kept_.begin(), kept_, found);
    return kept_.front();
  }
  const RecordOptions recording = recording_for(trial, reference);
  Kept& added = kept_.emplace_front(
      Kept{trial, runner_.run(trial, recording), recording.reference.empty() ? std::nullopt : reference});
  if (!added.run.ranks.empty()) large_ = large_ || added.run.ranks[0].tensor_bytes > kLargeRecord;
  forget_oldest();
  return added;
}

void Judge::forget_oldest() {
  if (kept_.size() > kMostKept) kept_.pop_back();
  std::optional<int64_t> bytes;
  std::erase_if(kept_, [&](const Kept& one) {
    const int64_t own = record_bytes(one.run);
    if (!bytes && own > kLargeRecord) {
      bytes = 0;
    } else if (bytes && own > kLargeRecord && *bytes + own > kKeptBytes) {
      return true;
    } else if (bytes) {
      *bytes += own;
    }
    return false;
  });
}

TrialRun Judge::run_kept(const Trial& trial) { return keep(trial).run; }

// Runs on one device are wanted again, as samples of noise.
TrialRun Judge::run_against(const Trial& trial, const std::optional<Trial>& reference) {
  const bool wanted_again = trial.wrapping == Wrapping::whole && trial.nudge == 0;
  return wanted_again ? keep(trial, reference).run : runner_.run(trial, recording_for(trial, reference));
}

std::vector<TensorError> Judge::compare(const TrialRun& reference, const TrialRun& run, const Trial& trial) {
  std::vector<Descriptor> records = reference.records;
  records.insert(records.end(), run.records.begin(), run.records.end());
  const Compare how{trial.traits().deals_rows, trial.precision == Precision::float64,
                    static_cast<int>(reference.records.size())};
  std::vector<TensorError> errors = runner_.compute(how, records);
  std::erase_if(errors, [&](const TensorError& error) { return run.failure && error.step >= run.failure->step; });
  if (is_script()) keep_comparable(errors, reference, run, trial);
  return errors;
}

// One device of the candidate's kind. One GPU is itself held against the noise of the reference's device.
Trial Judge::noise_trial(const Trial& trial, Against against) const {
  Trial sampled = reference_for(trial, against);
  sampled.precision = trial.precision;
  if (trial.wrapping != Wrapping::whole && trial.precision == Precision::model) sampled.devices = trial.devices;
  return sampled;
}

std::vector<JudgedTensor> Judge::judge_errors(const std::vector<TensorError>& errors, const Trial& trial,
                                              Against against) {
  const Trial reference = reference_for(trial, against);
  Trial sampled = noise_trial(trial, against);
  const auto noise = [&]() -> Noise& {
    auto& noises = keep(reference).noises;
    const auto found = std::ranges::find_if(noises, [&](const auto& entry) { return entry.first == sampled; });
    return (found != noises.end() ? *found
                                  : noises.emplace_back(sampled, Noise(reference_precision == Precision::float64)))
        .second;
  };
  const auto add_sample = [&] {
    Trial nudged = sampled;
    nudged.nudge = noise().samples() + (sampled == reference ? 1 : 0);
    const TrialRun run = nudged.nudge == 0 ? keep(nudged, reference).run : run_against(nudged, reference);
    noise().add(run.failure ? std::vector<TensorError>() : compare(run_kept(reference), run, trial));
    // Its errors are all that is wanted of a large sample.
    std::erase_if(kept_, [&](const Kept& one) { return one.trial == nudged && record_bytes(one.run) > kLargeRecord; });
  };
  const std::map<int, double> scales = largest_gradients(errors);
  // A first sample that equals the reference would show no noise. The bound's floor serves then, and samples are taken
  // only if an error exceeds it.
  if (noise().samples() == 0 && sampled != reference) add_sample();
  for (;; add_sample()) {
    std::vector<JudgedTensor> judged;
    judged.reserve(errors.size());
    const Noise& known = noise();
    for (const TensorError& error : errors) judged.push_back({error, known.bound(error, scales.at(error.step))});
    const std::vector<JudgedTensor> differences = differences_among(judged, trial, is_script());
    const bool certain = std::ranges::any_of(differences, [&](const JudgedTensor& one) {
      const bool in_first_step = one.error.step == differences.front().error.step;
      if (one.error.mismatch != TensorError::Mismatch::none) return in_first_step;
      // Each sample of a script is a run of it, and rounding does not change a tensor by a quarter.
      const bool is_gross = is_script() && known.samples() > 1 && one.error.error_l2 > one.error.norm_l2 / 4;
      return in_first_step && (trial.precision == Precision::float64 || is_gross) && known.samples() > 0 &&
             one.bound.excess(one.error) > kBeyondDoubt;
    });
    if (differences.empty() || certain || known.samples() >= kMostSamples) return judged;
  }
}

// Rounding now and then tips a ReLU or a maximum the other way, which no measure of noise foresees. That depends on
// the last bit of the weights, and a fault does not.
void Judge::excuse_rounding(Outcome& outcome, const Trial& trial, Against against) {
  const auto is_numeric = [](const JudgedTensor& one) { return one.error.mismatch == TensorError::Mismatch::none; };
  for (int chance = 1; chance <= kSecondChances && std::ranges::any_of(outcome.differences, is_numeric); ++chance) {
    Trial nudged = trial;
    nudged.nudge = kMostSamples + chance;
    const TrialRun run = run_against(nudged, reference_for(trial, against));
    if (run.failure) return;
    for (const TensorError& error : compare(run_kept(reference_for(trial, against)), run, trial)) {
      std::erase_if(outcome.differences, [&](const JudgedTensor& one) {
        const bool same = one.error.step == error.step && one.error.role == error.role && one.error.name == error.name;
        return same && is_numeric(one) && !JudgedTensor{error, one.bound}.differs();
      });
    }
  }
}

// Kernels differ in how they round: cuDNN's for small RNNs are some fifty times less exact than the CPU's, and a long
// sum is ordered by the number of rows and threads. Such an excess is the kernel's own if it is modest, and a rerun
// without that kernel agrees: in float64, or else without cuDNN, or against the same shards in series.
void Judge::excuse_kernels(Outcome& outcome, const Trial& trial, Against against) {
  // A sensitive model magnifies any rounding. Only on several GPUs could a large error be the fault that is sought.
  const auto is_modest = [&](const JudgedTensor& one) {
    const bool small = trial.wrapping == Wrapping::whole || one.bound.truly_zero ||
                       one.error.error_l2 <= kCoarsestError * one.error.norm_l2;
    return one.error.mismatch == TensorError::Mismatch::none && small &&
           one.bound.excess(one.error) <= kCoarsestKernels;
  };
  if (outcome.differences.empty() || !std::ranges::all_of(outcome.differences, is_modest)) return;
  Trial control = trial;
  Against held = against;
  control.precision = reference_precision;
  if (reference_precision == Precision::model && trial.wrapping == Wrapping::whole)
    control.repairs.insert(repair::kWithoutCudnn);
  if (reference_precision == Precision::model && trial.wrapping != Wrapping::whole) held = Against::series;
  if ((control == trial && held == against) || !assess(control, held).agrees()) return;
  outcome.differences.clear();
  outcome.coarse_kernels = true;
  // A pass must not claim to see more finely than it has.
  for (JudgedTensor& one : outcome.tensors)
    one.bound = {one.bound.l2 * kCoarsestKernels, one.bound.max * kCoarsestKernels, one.bound.truly_zero};
}

std::vector<JudgedTensor> Judge::between_repeats(const TrialRun& usual, const TrialRun& odd, const Trial& trial) {
  const std::vector<TensorError> errors = compare(usual, odd, trial);
  const auto is_equal = [](const TensorError& error) {
    return error.mismatch == TensorError::Mismatch::none && error.error_max == 0;
  };
  if (std::ranges::all_of(errors, is_equal) || run_kept(reference_for(trial, Against::whole)).failure) return {};
  const double margin = trial.precision == Precision::model ? kRepeatsApart : 1;
  std::vector<JudgedTensor> judged = judge_errors(errors, trial, Against::whole);
  for (JudgedTensor& one : judged) one.bound = {one.bound.l2 * margin, one.bound.max * margin, one.bound.truly_zero};
  std::erase_if(judged, [](const JudgedTensor& one) { return !one.differs(); });
  return judged;
}

void Judge::forget_reseeded() {
  std::erase_if(kept_, [](const Kept& one) { return one.trial.reseed != 0; });
}

Outcome Judge::assess(const Trial& trial, Against against) {
  Outcome outcome;
  outcome.run =
      run_against(trial, against == Against::nothing ? std::nullopt : std::optional(reference_for(trial, against)));
  outcome.desync = find_desync(outcome.run);
  outcome.lost_autocast = outcome.run.any(&Observation::lost_autocast) && !outcome.raises();
  // The replay of a script's calls looks for these two.
  if (trial.has_replicas() && !outcome.raises() && !is_script()) {
    const std::vector<CallSummary> calls = outcome.run.calls();
    outcome.bypassed = calls.empty();
    outcome.uncut = !calls.empty() && std::ranges::all_of(calls, &CallSummary::uncut);
  }
  if (against == Against::nothing || outcome.run.ranks.empty() || outcome.step() < 0) return outcome;
  if (outcome.run.failure && outcome.run.failure->step == 0 && !outcome.desync) return outcome;

  const TrialRun reference = run_kept(reference_for(trial, against));
  // A script may fail in both runs, and that is then the fault.
  if (is_script() && reference.failure && outcome.raises()) return outcome;
  outcome.reference_failed = reference.failure.has_value();
  if (outcome.reference_failed) return outcome;
  if (!trial.has(repair::kDefaultShard)) outcome.duplicate_rows = find_duplicate_rows(outcome.run, reference);
  outcome.tensors = judge_errors(compare(reference, outcome.run, trial), trial, against);
  outcome.differences = differences_among(outcome.tensors, trial, is_script());
  if (trial.precision != Precision::model || outcome.raises() || outcome.desync) return outcome;
  excuse_kernels(outcome, trial, against);
  excuse_rounding(outcome, trial, against);
  return outcome;
}

}  // namespace dpcheck
