#include "supervisor/diagnose/loop/sharding.h"

#include <algorithm>

#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

const PiecesEntry& pieces_of(const RankJournal& journal) { return journal.pieces.front(); }

bool have_unlike_pieces(const std::vector<RankJournal>& ranks) {
  return std::ranges::any_of(ranks, [&](const RankJournal& rank) {
    return pieces_of(rank).names != pieces_of(ranks[0]).names ||
           pieces_of(rank).elements != pieces_of(ranks[0]).elements;
  });
}

bool have_unlike_weights(const std::vector<RankJournal>& ranks, size_t step) {
  return std::ranges::any_of(ranks, [&](const RankJournal& rank) {
    return step < std::min(rank.updates.size(), ranks[0].updates.size()) &&
           rank.updates[step].pieces != ranks[0].updates[step].pieces;
  });
}

// Ranks that are not copies of each other must talk while they compute.
bool computes_together(const RankJournal& journal) {
  return std::ranges::any_of(journal.collectives, [](const CollectiveEntry& call) {
    return call.step >= 0 && (call.in_backward || call.site.function.ends_with("forward")) &&
           call.operation != "broadcast";
  });
}

// Tells copies from shards when no layout was found. Ranks with one seed also draw equal shards, so equal values mean a
// copy only if some other weights differ.
uint64_t place_by_itself(const std::vector<RankJournal>& ranks, size_t rank, size_t piece) {
  const PiecesEntry& own = pieces_of(ranks[rank]);
  if (own.elements[piece] == 0) return 0;
  if (!own.declared[piece].empty()) return std::hash<std::string>()(own.declared[piece]);
  const auto first_digest = [&](size_t of_rank, size_t of_piece) {
    return ranks[of_rank].updates.empty() ? of_rank : ranks[of_rank].updates[0].pieces.at(of_piece);
  };
  for (size_t other = 0; other < rank && !own.constant[piece]; ++other) {
    const PiecesEntry& theirs = pieces_of(ranks[other]);
    std::optional<size_t> same;
    bool others_differ = false;
    for (size_t one = 0; one < std::min(own.names.size(), theirs.names.size()); ++one) {
      if (own.names[one] != theirs.names[one] || own.elements[one] != theirs.elements[one]) continue;
      others_differ = others_differ || first_digest(rank, one) != first_digest(other, one);
      if (one == piece && first_digest(rank, one) == first_digest(other, one)) same = one;
    }
    if (same && others_differ) return (other << 32U) + *same + 1;
  }
  return (rank << 32U) + piece + 1;
}

StrategyKind strategy_of(const std::vector<RankJournal>& ranks, const LayoutEntry& layout) {
  if (!pieces_of(ranks[0]).data_ranks.empty()) return StrategyKind::fsdp;
  const bool has_stages =
      layout.targets.empty()
          ? have_unlike_pieces(ranks) && !pieces_of(ranks[0]).is_declared
          : std::ranges::any_of(layout.targets, [&](const auto& one) { return one != layout.targets[0]; });
  return has_stages ? StrategyKind::pp : StrategyKind::tp;
}

// Returns why there is none.
std::string ask_for_layout(ScriptRunner& runner, LayoutEntry& layout) {
  Trial trial = with_steps(runner.watched(), 1);
  std::tie(trial.strategy, trial.wrapping, trial.gpus) = std::tuple(StrategyKind::fsdp, Wrapping::whole, 1);
  trial.probes = {Probe::layout};
  TrialRun one;
  try {
    one = runner.run(trial);
  } catch (const CannotCheck& error) {
    return "the script cannot run on one rank: " + first_line(error.what());
  }
  if (!one.journals->empty() && !one.journals->front().layouts.empty()) layout = one.journals->front().layouts.front();
  if (one.failure) return "the script cannot run on one rank: " + first_line(one.failure->message);
  if (layout.places.empty()) return "the ranks' parameters do not make up those of the model on one rank";
  const std::vector<UpdateEntry>& own = one.journals->front().updates;
  const auto steps_alike = [&](const RankJournal& rank) {
    return own.empty() || rank.updates.empty() || rank.updates[0].optimizers == own[0].optimizers;
  };
  return std::ranges::all_of(runner.journals(), steps_alike) ? "" : "one rank alone has another number of optimisers";
}

}  // namespace

int Sharding::part_of(int rank) const {
  return static_cast<int>(std::ranges::find(places, places.at(rank)) - places.begin());
}

int Sharding::count_parts() const { return static_cast<int>(std::set(places.begin(), places.end()).size()); }

std::optional<Sharding> find_sharding(ScriptRunner& runner) {
  const std::vector<RankJournal>& ranks = runner.journals();
  if (ranks.size() < 2 || std::ranges::any_of(ranks, [](const RankJournal& rank) { return rank.pieces.empty(); }))
    return std::nullopt;
  const bool is_certain = pieces_of(ranks[0]).is_declared || have_unlike_pieces(ranks);
  if (!is_certain && !have_unlike_weights(ranks, 0) && !have_unlike_weights(ranks, 1)) return std::nullopt;

  LayoutEntry layout;
  Sharding sharding{.why_no_layout = ask_for_layout(runner, layout)};
  sharding.places = layout.places;
  if (!is_certain && (layout.places.empty() ? !computes_together(ranks[0]) : sharding.count_parts() == 1))
    return std::nullopt;
  sharding.elements = layout.elements;
  sharding.is_guessed = !layout.guessed.empty();
  std::set<uint64_t> counted;
  for (size_t rank = 0; layout.places.empty() && rank < ranks.size(); ++rank) {
    std::vector<uint64_t>& places = sharding.places.emplace_back();
    for (const int64_t elements : pieces_of(ranks[rank]).elements) {
      places.push_back(place_by_itself(ranks, rank, places.size()));
      if (counted.insert(places.back()).second) sharding.elements += elements;
    }
  }
  sharding.data_ranks = pieces_of(ranks[0]).data_ranks;
  for (int rank = 0; pieces_of(ranks[0]).data_ranks.empty() && rank < std::ssize(ranks); ++rank) {
    if (sharding.part_of(rank) == 0) sharding.data_ranks.push_back(rank);
  }
  runner.set_strategy(strategy_of(ranks, layout));
  return sharding;
}

}  // namespace dpcheck
