#include "supervisor/hardware/locate.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

// The CPU, twins, or a lone GPU have then said all that they can.
constexpr int kErrorsToGiveUp = 12;

Trial same_work(const Trial& trial) {
  return {.strategy = trial.strategy,
          .devices = trial.devices,
          .precision = trial.precision,
          .batches = trial.batches,
          .repairs = trial.reference_repairs(),
          .probes = {Probe::unlimited},
          .reseed = trial.reseed};
}

// A full turn for the first GPU, so that each of these trials sees as many GPUs as the others.
Trial alone_on(int card, int cards, const Trial& trial) {
  Trial alone = same_work(trial);
  alone.gpus = cards;
  alone.rotation = card == 0 ? cards : card;
  return alone;
}

class ErrorCount {
 public:
  ErrorCount(Judge& judge, Votes& votes, const Trial& trial, const std::set<StrategyKind>& strategies)
      : judge_(judge), votes_(votes) {
    const int cards = judge.runner().count_cards(trial);
    Trial on_cpu = same_work(trial);
    on_cpu.devices = judge.reference_devices;
    if (judge.reference_devices != trial.devices) add({Tally::Site::cpu}, on_cpu);
    for (int card = 0; card < cards; ++card) add({Tally::Site::alone, {card}}, alone_on(card, cards, trial));
    for (const StrategyKind strategy : strategies) {
      Trial pair = same_work(trial);
      std::tie(pair.strategy, pair.wrapping, pair.gpus) = std::tuple(strategy, Wrapping::wrapper, 2);
      if (strategy == trial.strategy) std::tie(pair.repairs, pair.plan) = std::tie(trial.repairs, trial.plan);
      Trial twins = pair;
      if (trial.devices == Devices::real) twins.devices = Devices::shared;
      for (int card = 0; card < cards; ++card) {
        add({Tally::Site::twins, {card, card}}, twins);
        for (int peer = card + 1; peer < cards; ++peer) add({Tally::Site::pair, {card, peer}}, pair);
      }
    }
  }

  // Returns whether anything ran.
  bool go_round() {
    std::vector<size_t> chosen;
    for (size_t i = 0; i < tallies.size(); ++i) {
      if (is_telling(i)) chosen.push_back(i);
    }
    for (const size_t i : chosen) repeat(tallies[i], setups_[i]);
    return !chosen.empty();
  }

  std::vector<Tally> tallies;

 private:
  struct Setup {
    Trial trial;
    std::optional<TrialRun> usual;
    bool cannot_run = false;
  };

  void add(Tally tally, const Trial& trial) {
    tallies.push_back(std::move(tally));
    setups_.push_back({trial});
  }

  // Errors are rare, so the time goes to the runs that tell the remaining suspects apart.
  bool is_telling(size_t index) const {
    const Tally& tally = tallies[index];
    if (setups_[index].cannot_run) return false;
    if (tally.site == Tally::Site::cpu) return true;
    if (wrong_at(tallies, Tally::Site::alone) > 0) return tally.site == Tally::Site::alone;
    if (wrong_at(tallies, Tally::Site::pair) == 0) return tally.site != Tally::Site::twins;
    if (tally.site == Tally::Site::pair) return tally.wrong > 0;
    for (size_t i = 0; i < tallies.size(); ++i) {
      const bool serves =
          tally.site == Tally::Site::alone || setups_[i].trial.strategy == setups_[index].trial.strategy;
      if (serves && tallies[i].site == Tally::Site::pair && tallies[i].wrong > 0 &&
          std::ranges::count(tallies[i].cards, tally.cards.front()) > 0)
        return true;
    }
    return false;
  }

  // Once two GPUs have erred, only the CPU can tell the host from a model that varies by itself.
  int runs_for_cpu(const Tally& cpu) const {
    int erring = 0;
    int runs = 0;
    for (const Tally& one : tallies) {
      if (one.site != Tally::Site::alone) continue;
      erring += one.wrong > 0 ? 1 : 0;
      runs += one.runs;
    }
    return erring < 2 ? 1 : std::clamp(runs - cpu.runs, 1, 30);
  }

  void repeat(Tally& tally, Setup& setup) {
    if (!setup.usual) setup.usual = votes_.run(setup.trial, tally.cards);
    // A model that names its GPU fails on every other.
    setup.cannot_run = setup.usual->failure.has_value();
    // Ranks take seconds to move to other real GPUs.
    const int burst = setup.trial.has_ranks() && is_real(setup.trial.devices) ? 30 : 3;
    const int runs = tally.site == Tally::Site::cpu ? runs_for_cpu(tally) : burst;
    for (int i = 0; i < runs && !setup.cannot_run; ++i) {
      ++tally.runs;
      if (!describe_departure(judge_, setup.trial, *setup.usual, votes_.attempt(setup.trial, tally.cards)).empty())
        ++tally.wrong;
    }
  }

  Judge& judge_;
  Votes& votes_;
  std::vector<Setup> setups_;  // one for each tally
};

}  // namespace

std::string describe_departure(Judge& judge, const Trial& trial, const TrialRun& usual, const TrialRun& odd) {
  if (!end_alike(usual, odd)) {
    if (odd.failure) return "it raised: " + first_line(odd.failure->message);
    return usual.failure ? "it passed, where the others raise" : "its ranks ended a step unlike each other";
  }
  if (usual.records.empty() || odd.records.empty() || have_same_records(usual, odd)) return "";
  const std::vector<JudgedTensor> differences = judge.between_repeats(usual, odd, trial);
  return differences.empty() ? "" : describe_difference(differences.front());
}

std::vector<Tally> count_errors(Judge& judge, Votes& votes, const Trial& trial,
                                const std::set<StrategyKind>& strategies, double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  ErrorCount count(judge, votes, trial, strategies);
  const auto is_settled = [&] {
    const int alone = wrong_at(count.tallies, Tally::Site::alone);
    return convict(count.tallies) || wrong_at(count.tallies, Tally::Site::cpu) > 0 ||
           (alone == 0 && wrong_at(count.tallies, Tally::Site::twins) >= 2 * kErrorsToGiveUp) ||
           (alone >= kErrorsToGiveUp && judge.runner().count_cards(trial) == 1);
  };
  while (count.go_round() && !is_settled() && std::chrono::steady_clock::now() < deadline) {
  }
  return count.tallies;
}

std::optional<Finding> find_stuck_card(Judge& judge, const Trial& trial) {
  const int cards = judge.runner().count_cards(trial);
  std::optional<Finding> finding;
  int sound = 0;
  for (int card = 0; cards > 1 && card < cards; ++card) {
    const Outcome outcome = judge.assess(alone_on(card, cards, trial), Against::whole);
    if (outcome.agrees()) ++sound;
    if (finding || outcome.raises() || outcome.differences.empty()) continue;
    finding = faulty_device(card, "gives a wrong result for work that another GPU gets right");
    finding->evidence = {"with the whole batch on this GPU alone, " + describe_difference(outcome.differences.front())};
  }
  if (!finding || sound == 0) return std::nullopt;
  finding->evidence.push_back(fmt::format("the same batch is right on {} of {} GPUs", sound, cards));
  return finding;
}

}  // namespace dpcheck
