#include "supervisor/hardware/soak.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/hardware/locate.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr double kLeastSecondsToPlace = 120;
constexpr int kRepeatsForEachReference = 3;  // in time, so that the GPUs do not mostly wait for the CPU

// Real GPUs if there are any, and of each strategy only the most.
void keep_widest(std::vector<PassedTrial>& trials) {
  const std::vector<PassedTrial> all = trials;
  std::erase_if(trials, [&](const PassedTrial& one) {
    return std::ranges::any_of(all, [&](const PassedTrial& other) {
      if (is_real(other.trial.devices) != is_real(one.trial.devices)) return is_real(other.trial.devices);
      return other.trial.strategy == one.trial.strategy && other.trial.devices == one.trial.devices &&
             other.trial.gpus > one.trial.gpus;
    });
  });
}

}  // namespace

Soak::Soak(Judge& judge, std::map<Devices, int> widest, double seconds,
           std::function<void(const std::string&)> progress)
    : judge_(judge),
      votes_(judge.runner()),
      widest_(std::move(widest)),
      seconds_(seconds),
      progress_(std::move(progress)) {}

void Soak::place(const Trial& trial, const std::string& departure) {
  progress_("placing an error that did not recur");
  const std::string seen = fmt::format(
      "one run on {} was unlike its repeats with the same weights and batches: {}",
      trial.devices == Devices::cpu ? "the CPU" : counted(trial.wrapping == Wrapping::whole ? 1 : trial.gpus, "GPU"),
      departure);
  std::set<StrategyKind> strategies = strategies_;
  if (trial.wrapping != Wrapping::whole) strategies.insert(trial.strategy);
  // Ranks on other hosts make no pair of this host's GPUs, and an error under DataParallel needs no ranks to show.
  if (!trial.has_ranks() || !judge_.runner().one_host())
    std::erase_if(strategies, [](StrategyKind kind) { return traits_of(kind).process_per_gpu; });
  Trial spread = trial;
  if (!widest_.contains(spread.devices)) spread.devices = widest_.begin()->first;
  spread.gpus = widest_.at(spread.devices);

  const std::vector<Tally> tallies =
      count_errors(judge_, votes_, spread, strategies, std::max(seconds_, kLeastSecondsToPlace));
  votes_.take_outliers();
  const std::optional<Finding> convicted = convict(tallies);
  const bool varies_anywhere = wrong_at(tallies, Tally::Site::cpu) > 0 || (wrong_at(tallies, Tally::Site::twins) > 0 &&
                                                                           wrong_at(tallies, Tally::Site::alone) == 0);
  Finding finding = convicted.value_or(
      Finding{.code = kUnexplained.name(),
              .message = "the same weights and batches do not always give the same result",
              .fix = varies_anywhere ? "look for a race between replicas, or a generator that dpcheck does not seed"
                                     : "no experiment placed the error; run `dpcheck doctor`, and soak for longer"});
  finding.trial = trial;
  finding.confirmed = convicted.has_value();
  finding.evidence = describe_tallies(tallies);
  finding.evidence.insert(finding.evidence.begin(), seen);
  if (convicted) throw MachineFault(finding);
  unplaced_ = finding;
}

void Soak::examine_outliers() {
  for (const Outlier& outlier : votes_.take_outliers()) {
    if (unplaced_) return;
    const std::string departure = describe_departure(judge_, outlier.trial, outlier.usual, outlier.odd);
    if (!departure.empty()) place(outlier.trial, departure);
  }
}

void Soak::clear_machine(const Trial& trial, const Outcome& outcome) {
  if (is_lost(outcome.run)) return;
  examine_outliers();
  // Where results vary anyway, one wrong result says nothing about a GPU.
  if (unplaced_ || outcome.differences.empty() || !widest_.contains(trial.devices)) return;
  Trial spread = trial;
  spread.gpus = widest_.at(trial.devices);
  std::optional<Finding> stuck = find_stuck_card(judge_, spread);
  examine_outliers();
  if (!stuck || unplaced_) return;
  std::tie(stuck->trial, stuck->confirmed) = std::pair(trial, true);
  throw MachineFault(*stuck);
}

// One seed: a run that is held against the reference, and then repeats that are held against that run.
std::optional<FailedTrial> Soak::run_round(const Trial& trial, Against against, Clock::time_point until) {
  const auto began = Clock::now();
  const Outcome outcome = judge_.assess(trial, against);
  if (is_lost(outcome.run)) return FailedTrial{judge_, trial, against, outcome};
  examine_outliers();
  if (outcome.reference_failed) return std::nullopt;
  if (!outcome.agrees()) {
    Trial unrotated = trial;
    unrotated.rotation = 0;
    const Outcome there = trial.rotation == 0 ? outcome : judge_.assess(unrotated, against);
    if (!there.agrees()) return FailedTrial{judge_, unrotated, against, there};
    if (!outcome.raises()) return FailedTrial{judge_, trial, against, outcome};
    rotation_refused_ = first_line(outcome.run.failure->message);
    return std::nullopt;
  }
  ++rounds_;
  ++seeds_;
  rotations_.insert(trial.rotation);
  until = std::min(until, Clock::now() + kRepeatsForEachReference * (Clock::now() - began));
  for (; !unplaced_ && Clock::now() < until; ++rounds_) {
    const TrialRun again = votes_.attempt(trial);
    if (is_lost(again)) return FailedTrial{judge_, trial, against, {again}};
    const std::string departure = describe_departure(judge_, trial, outcome.run, again);
    if (!departure.empty()) place(trial, departure);
  }
  return std::nullopt;
}

std::optional<FailedTrial> Soak::run(std::vector<PassedTrial> trials) {
  for (const PassedTrial& sound : trials) strategies_.insert(sound.trial.strategy);
  examine_outliers();
  keep_widest(trials);
  int turns = 0;
  for (const PassedTrial& sound : trials) turns += sound.trial.gpus;
  const auto began = Clock::now();
  int turn = 0;
  int64_t reseed = 0;
  for (const PassedTrial& sound : trials) {
    for (int rotation = 0; rotation < sound.trial.gpus; ++rotation) {
      const std::chrono::duration<double> share(seconds_ * ++turn / turns);
      const auto until = began + std::chrono::duration_cast<Clock::duration>(share);
      do {
        if (unplaced_) return std::nullopt;
        progress_(fmt::format("soaking, round {}", rounds_ + 1));
        Trial trial = sound.trial;
        trial.rotation = rotation_refused_.empty() ? rotation : 0;
        trial.reseed = ++reseed;
        // Float64 shows the smallest errors, and the model's precision uses the circuits that training does.
        if (reseed % 2 == 1) trial.precision = Precision::model;
        judge_.forget_reseeded();
        if (std::optional<FailedTrial> failed = run_round(trial, sound.against, until)) return failed;
        elapsed_ = std::chrono::duration<double>(Clock::now() - began).count();
      } while (Clock::now() < until);
    }
  }
  examine_outliers();
  return std::nullopt;
}

std::vector<std::string> Soak::notes() const {
  if (rounds_ == 0) return {"nothing was soaked, since no run on several GPUs agreed with its reference"};
  std::vector<std::string> notes{fmt::format("soaked for {:.0f} s without an error: {}, {}, {} of the shards", elapsed_,
                                             counted(rounds_, "round"), counted(seeds_, "seed"),
                                             counted(std::ssize(rotations_), "rotation"))};
  if (!rotation_refused_.empty())
    notes.push_back(fmt::format("the scenario fails with its shards on other GPUs ({})", rotation_refused_));
  return notes;
}

}  // namespace dpcheck
