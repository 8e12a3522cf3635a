// Why a script's ranks did not meet, from their batches, their backward passes and the lines that each ran last.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

using Ranks = std::vector<RankNotes>;

constexpr size_t kCollectivesShown = 6;
constexpr size_t kFarthestRejoining = 200;  // lines

// The last line that two ranks ran together, and the kinds of line with which they went on.
struct Fork {
  TrailNote line;
  std::set<std::string> after;
};

// A branch that only one rank takes, such as for printing, is passed over if both come to one line again.
std::optional<Fork> find_fork(const std::vector<TrailNote>& one, const std::vector<TrailNote>& other) {
  std::optional<Fork> fork;
  for (size_t i = 0, j = 0; i < one.size() && j < other.size();) {
    if (one[i].site == other[j].site) {
      fork = Fork{one[i++]};
      ++j;
      continue;
    }
    if (fork) {
      for (const auto& [trail, next] : {std::pair(&one, i), std::pair(&other, j)}) {
        for (size_t k = next; k < std::min(next + 3, trail->size()); ++k) fork->after.insert((*trail)[k].kind);
      }
      if (fork->after.contains("continue") || (fork->line.kind == "if" && fork->after.contains("leave"))) return fork;
    }
    bool rejoined = false;
    for (size_t distance = 1; distance < kFarthestRejoining && !rejoined; ++distance) {
      for (size_t own = 0; own <= distance && !rejoined; ++own) {
        rejoined = i + own < one.size() && j + distance - own < other.size() &&
                   one[i + own].site == other[j + distance - own].site;
        if (rejoined) std::tie(i, j) = std::pair(i + own, j + distance - own);
      }
    }
    if (!rejoined) break;
  }
  return fork;
}

std::string describe_collective(const CollectiveNote& call) {
  return fmt::format("{}({}){}{}", call.operation, call.arguments, call.in_backward ? " in backward" : "",
                     call.site.known() ? fmt::format(" at line {}", call.site.line) : "");
}

void describe_positions(const FailedTrial& given, Finding& finding) {
  const Ranks& ranks = *given.outcome.run.notes;
  size_t met = SIZE_MAX;
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    met = std::min(met, ranks[rank].collectives.size() - (given.outcome.run.ranks.at(rank).unmet ? 1 : 0));
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::vector<CollectiveNote>& calls = ranks[rank].collectives;
    const bool waits = given.outcome.run.ranks[rank].unmet.has_value() && !calls.empty();
    std::vector<std::string>& shown = finding.collectives.emplace_back();
    for (const CollectiveNote& call : calls | std::views::drop(met - std::min(met, kCollectivesShown)))
      shown.push_back(describe_collective(call));
    if (!waits) shown.emplace_back("the end of the script");
    finding.evidence.push_back(fmt::format("rank {}, after {}, {}", rank, counted(ranks[rank].all_updates(), "update"),
                                           waits ? "calls " + describe_collective(calls.back()) : "has ended"));
  }
}

// The first batch after which a rank has made fewer backward passes than another.
std::optional<std::pair<int, BatchNote>> find_skipped_batch(const Ranks& ranks) {
  const auto after = [](const RankNotes& notes, const BatchNote& batch, ptrdiff_t index) -> std::optional<int> {
    const auto in_pass = [&](const BatchNote& one) {
      return one.dataset == batch.dataset && one.number == batch.number;
    };
    auto own = notes.batches | std::views::filter(in_pass);
    const std::vector<BatchNote> batches(own.begin(), own.end());
    if (index + 1 < std::ssize(batches)) return batches[index + 1].backwards - batches[index].backwards;
    const auto end = std::ranges::find_if(notes.pass_ends, in_pass);
    return index + 1 == std::ssize(batches) && end != notes.pass_ends.end()
               ? std::optional(end->backwards - batches[index].backwards)
               : std::nullopt;
  };
  std::map<std::pair<int, int>, int> counts;
  for (BatchNote batch : ranks[0].batches) {
    batch.step = counts[{batch.dataset, batch.number}]++;
    for (int rank = 1; rank < std::ssize(ranks); ++rank) {
      const std::optional<int> first = after(ranks[0], batch, batch.step);
      const std::optional<int> other = after(ranks[rank], batch, batch.step);
      if (first && other && first != other && std::min(*first, *other) == 0)
        return std::pair(*first == 0 ? 0 : rank, batch);
    }
  }
  return std::nullopt;
}

// The same for a pass that was skipped through: the rank, and the pass's number.
std::optional<std::pair<int, int>> find_pass_with_skip(const Ranks& ranks) {
  for (size_t i = 0; i < ranks[0].pass_ends.size(); ++i) {
    const PassEndNote& first = ranks[0].pass_ends[i];
    for (int rank = 1; rank < std::ssize(ranks) && i < ranks[rank].pass_ends.size(); ++rank) {
      const PassEndNote& other = ranks[rank].pass_ends[i];
      if (other.dataset != first.dataset || other.batches != first.batches) return std::nullopt;
      if (other.backwards != first.backwards)
        return std::pair(first.backwards < other.backwards ? 0 : rank, first.number);
    }
  }
  return std::nullopt;
}

int64_t longest_end(const Ranks& ranks, const PassNote& pass) {
  int64_t longest = 0;
  for (const RankNotes& notes : ranks) {
    for (const PassEndNote& end : notes.pass_ends)
      longest = std::max(longest, end.dataset == pass.dataset && end.number == pass.number ? end.batches : 0);
  }
  return longest;
}

// Each rank's batches in the first pass in which they differ, and that pass.
std::pair<std::vector<int64_t>, PassNote> find_uneven_pass(const Ranks& ranks) {
  for (const PassNote& pass : ranks[0].passes) {
    const auto in_pass = [&](const PassNote& one) { return one.dataset == pass.dataset && one.number == pass.number; };
    std::vector<int64_t> lengths;
    bool communicates = false;
    for (const RankNotes& notes : ranks) {
      const auto order = std::ranges::find_if(notes.orders, in_pass);
      const auto end = std::ranges::find_if(notes.pass_ends, in_pass);
      const bool ended = end != notes.pass_ends.end();
      // Batches that were skipped have no notes, so one that is still in a stream has at least one more.
      const int64_t delivered =
          ended ? end->batches : std::max(std::ranges::count_if(notes.batches, in_pass), longest_end(ranks, pass) + 1);
      if (std::ranges::any_of(notes.passes, in_pass))
        lengths.push_back(order != notes.orders.end() ? order->length : delivered);
      // A rank that is still in the pass is the one that has more.
      communicates = communicates || (!ended && !notes.passes.empty() && in_pass(notes.passes.back()));
    }
    const bool any_ended = longest_end(ranks, pass) > 0;
    const bool trains = std::ranges::none_of(ranks[0].evaluating, in_pass);
    if (lengths.size() == ranks.size() && any_ended && (communicates || (trains && ranks[0].joins.empty())) &&
        std::ranges::min(lengths) != std::ranges::max(lengths))
      return {lengths, pass};
  }
  return {};
}

constexpr const char* kUnevenFix =
    "give every rank the same number of batches (DistributedSampler pads them, and `drop_last` cuts them), or train "
    "inside `with model.join():`; evaluate through `model.module`, and reduce once after the loop";
constexpr const char* kSkipFix =
    "let all ranks decide together, with an all_reduce of the flag, or run backward on `loss * 0` in place of skipping";

// Leaves out, in turn, each collective that a rank waits in. The one that the others never call is the one that helps.
Diagnosis blame_lone_collective(const FailedTrial& given, Finding finding, const std::optional<Fork>& fork) {
  std::vector<std::pair<int, CollectiveCall>> suspects;
  for (int rank = 0; rank < std::ssize(given.outcome.run.ranks); ++rank) {
    const std::optional<CollectiveCall>& call = given.outcome.run.ranks[rank].unmet;
    if (call && !call->in_backward) suspects.emplace_back(rank, *call);
  }
  std::ranges::stable_partition(suspects, [](const auto& suspect) { return suspect.second.operation != "barrier"; });
  finding.fix =
      "make every rank call it, and branch only on what is done with the result; on one rank alone, evaluate through "
      "`model.module`, with no collective";
  if (fork && fork->line.kind == "if") finding.related.push_back({fork->line.site, "the ranks go different ways here"});
  const auto blame = [&](const std::pair<int, CollectiveCall>& suspect) {
    std::tie(finding.replica, finding.where, finding.subject) =
        std::tie(suspect.first, suspect.second.where, suspect.second.operation);
    finding.message =
        fmt::format("rank {} calls `{}` where the others do not, so a real job hangs", suspect.first, finding.subject);
    finding.repair = fmt::format("this {} left out", finding.subject);
  };
  for (const auto& suspect : suspects) {
    const Trial trial = given.trial.with({repair::kSkipCollective, "", suspect.second.where});
    if (trial == given.trial || given.assess(trial).raises()) continue;
    blame(suspect);
    return {{finding}, trial};
  }
  if (!suspects.empty()) blame(suspects.front());
  return {{finding}};
}

}  // namespace

Diagnosis explain_parting(const FailedTrial& given) {
  const Ranks& ranks = *given.outcome.run.notes;
  const std::vector<Observation>& seen = given.outcome.run.ranks;
  Finding finding{.code = kCollectiveMismatch.name(),
                  .message = "the ranks do not call the same collective, so a real job hangs",
                  .where = given.failure().where,
                  .fix = "every rank must make the same collectives, in the same order and of the same size"};
  if (seen.size() != ranks.size() || ranks.size() < 2) return {{finding}};
  describe_positions(given, finding);

  const CollectiveCall first = seen[0].unmet.value_or(CollectiveCall());
  const bool in_one_call = std::ranges::all_of(seen, [&](const Observation& rank) {
    return rank.unmet && !rank.unmet->in_backward && rank.unmet->operation == first.operation &&
           rank.unmet->where == first.where;
  });
  if (in_one_call) {
    finding.message = fmt::format(
        "the ranks give `{}` tensors of different sizes, which NCCL answers with a hang or with wrong numbers",
        first.operation);
    finding.fix = "pad the tensors to one size that the ranks agree on first, or use `all_gather_object`";
    return {{finding}};
  }
  const Location backward = ranks[0].backwards.empty() ? finding.where : ranks[0].backwards.back().site;
  if (const auto skipped = find_skipped_batch(ranks)) {
    finding.message = fmt::format(
        "rank {} skips backward for batch {} of pass {}, so the ranks' reductions pair up wrongly, and at last with "
        "nothing",
        skipped->first, skipped->second.step, skipped->second.number + 1);
    std::tie(finding.where, finding.replica, finding.fix) = std::tuple(backward, skipped->first, kSkipFix);
    return {{finding}};
  }
  if (const auto skipped = find_pass_with_skip(ranks)) {
    finding.message = fmt::format(
        "rank {} skips backward in pass {}, so the ranks' reductions pair up wrongly, and at last with nothing",
        skipped->first, skipped->second + 1);
    std::tie(finding.where, finding.replica, finding.fix) = std::tuple(backward, skipped->first, kSkipFix);
    return {{finding}};
  }
  if (const auto [lengths, pass] = find_uneven_pass(ranks); !lengths.empty()) {
    finding.message = fmt::format("the ranks have {} batches, so one waits for another that has left the loop",
                                  fmt::join(lengths, " and "));
    std::tie(finding.where, finding.fix, finding.repair) =
        std::tuple(pass.site, kUnevenFix, "every pass cut to the shortest");
    if (pass.made != pass.site && pass.made.known())
      finding.related.push_back({pass.made, "the DataLoader is made here"});
    const Trial even = given.trial.with(repair::kEvenPasses);
    return {{finding}, even != given.trial && !given.assess(even).raises() ? std::optional(even) : std::nullopt};
  }

  const auto other = std::ranges::find_if(
      seen, [&](const Observation& rank) { return rank.unmet.value_or(CollectiveCall()).where != first.where; });
  const std::optional<Fork> fork =
      find_fork(ranks[0].trail, ranks[other == seen.end() ? 1 : other - seen.begin()].trail);
  const bool in_backward =
      std::ranges::any_of(seen, [](const Observation& rank) { return rank.unmet && rank.unmet->in_backward; });
  if (fork && fork->after.contains("continue")) {
    finding.message = "one rank skips the rest of a step that the others make, so a real job hangs";
    finding.fix = kSkipFix;
  } else if (fork && fork->line.kind == "if" && fork->after.contains("leave")) {
    // What follows an `if` may be a `return` that all ranks come to.
    if (Diagnosis lone = blame_lone_collective(given, finding, fork); lone.repaired) return lone;
    finding.message = "one rank stops early, on a value of its own, and the others wait for it";
    finding.fix = "decide on a value that all ranks share: all_reduce it first, or broadcast rank 0's decision";
  } else if (fork && fork->line.kind == "loop") {
    finding.message =
        in_backward && std::ranges::all_of(seen,
                                           [](const Observation& rank) {
                                             return !rank.unmet || rank.unmet->in_backward ||
                                                    rank.unmet->operation == "barrier";
                                           })
            ? "the ranks have different numbers of batches, so one waits for another that has left the loop"
            : "this loop makes more collectives on one rank than on another, so a real job hangs";
    finding.fix = std::string("make the loop as long on every rank; for batches, ") + kUnevenFix;
  } else {
    return blame_lone_collective(given, finding, fork);
  }
  if (finding.where != fork->line.site) finding.related.push_back({finding.where, "a rank waits here"});
  finding.where = fork->line.site;
  return {{finding}};
}

}  // namespace dpcheck
