#include "supervisor/diagnose/sharded/forward_trace.h"

#include <cmath>
#include <numeric>

#include "supervisor/workers/script_runner.h"

namespace dpcheck {
namespace {

using State = SpreadValue::State;
using TapKey = std::tuple<std::string, int, std::string>;  // the line, and the operator
using Taps = std::vector<const Tap*>;

TapKey key_of(const Tap& tap) {
  return {tap.where.file, tap.where.line, tap.signature.substr(0, tap.signature.find('/'))};
}

std::map<TapKey, Taps> by_line(const Observation& rank) {
  std::map<TapKey, Taps> found;
  for (const Tap& tap : rank.taps) found[key_of(tap)].push_back(&tap);
  return found;
}

struct Totals {
  double elements = 0, squares = 0, weighted_sum = 0;
};

Totals add_up(const Taps& taps, std::vector<Moments> Tap::* list, size_t place) {
  Totals totals;
  for (const Tap* tap : taps) {
    if (place >= (tap->*list).size()) continue;
    const Moments& one = (tap->*list)[place];
    totals.elements += std::reduce(one.shape.begin(), one.shape.end(), 1.0, std::multiplies());
    totals.squares += one.squares;
    totals.weighted_sum += one.weighted_sum;
  }
  return totals;
}

std::vector<SpreadValue> judge_values(const Taps& ranks, const Taps& whole, std::vector<Moments> Tap::* list,
                                      double tolerance) {
  std::vector<SpreadValue> values;
  for (size_t place = 0; (ranks[0]->*list).size() == (whole[0]->*list).size() && place < (whole[0]->*list).size();
       ++place) {
    const Totals got = add_up(ranks, list, place), wanted = add_up(whole, list, place);
    const double copies = got.elements / wanted.elements;
    const auto adds_up = [&](double times) {
      return std::abs(got.weighted_sum / times - wanted.weighted_sum) <= tolerance * std::sqrt(wanted.squares);
    };
    const Moments& own = (ranks[0]->*list)[place];
    const bool is_right = std::abs(got.squares / copies - wanted.squares) <= tolerance * wanted.squares ||
                          (own.shape.empty() && adds_up(copies));  // each rank's own mean
    values.push_back({is_right     ? State::right
                      : adds_up(1) ? State::partial
                                   : State::wrong,
                      static_cast<int>(std::lround(copies)), own.shape, (whole[0]->*list)[place].shape,
                      own.is_activation});
  }
  return values;
}

}  // namespace

bool SpreadOperator::gives(State state) const { return std::ranges::count(results, state, &SpreadValue::state) > 0; }
bool SpreadOperator::takes(State state) const { return std::ranges::count(arguments, state, &SpreadValue::state) > 0; }

int ForwardTrace::count_wrong() const {
  return static_cast<int>(std::ranges::count_if(operators, [](const auto& one) { return one.gives(State::wrong); }));
}

const SpreadOperator* ForwardTrace::first_wrong() const {
  const auto found = std::ranges::find_if(operators, [](const auto& one) { return one.gives(State::wrong); });
  return found == operators.end() ? nullptr : &*found;
}

// A line that one GPU runs another number of times, as in a pipeline, is judged by all its calls together.
ForwardTrace trace_forward(const FailedTrial& given, Trial trial) {
  trial.batches.resize(given.step() + 1);
  trial.probes.insert(Probe::taps);
  ForwardTrace trace{given.assess(trial)};
  Trial one = given.judge.reference_for(trial, Against::whole);
  one.probes = trial.probes;
  const TrialRun reference = given.judge.run_kept(one);
  if (reference.ranks.empty() || trace.outcome.raises()) return trace;
  std::map<TapKey, Taps> wanted = by_line(reference.ranks[0]);
  std::vector<std::map<TapKey, Taps>> ranks;
  std::ranges::transform(trace.outcome.run.ranks, std::back_inserter(ranks), by_line);
  std::map<TapKey, size_t> seen;
  for (const Tap& tap : reference.ranks[0].taps) {
    const TapKey key = key_of(tap);
    const size_t ordinal = seen[key]++;
    const bool in_step = std::ranges::all_of(ranks, [&](auto& rank) { return rank[key].size() == wanted[key].size(); });
    Taps got;
    for (auto& rank : ranks)
      in_step ? got.push_back(rank[key][ordinal]) : void(got.insert(got.end(), rank[key].begin(), rank[key].end()));
    if (got.empty() || (!in_step && ordinal > 0)) continue;
    const Taps whole = in_step ? Taps{&tap} : wanted[key];
    const double tolerance = trial.precision == Precision::float64 ? 1e-8 : 1e-4;
    trace.operators.push_back({got[0]->signature, got[0]->where, judge_values(got, whole, &Tap::arguments, tolerance),
                               judge_values(got, whole, &Tap::results, tolerance)});
  }
  return trace;
}

const LayoutEntry& layout_of(const FailedTrial& given) { return given.outcome.run.journals->at(0).layouts.at(0); }

const std::vector<RankJournal>& first_run_of(const FailedTrial& given) {
  return dynamic_cast<const ScriptRunner&>(given.runner()).journals();
}

}  // namespace dpcheck
