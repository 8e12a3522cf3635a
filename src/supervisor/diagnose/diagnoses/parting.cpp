// Why a script's ranks did not meet, from their batches, their backward passes and the lines that each ran last.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "supervisor/diagnose/diagnoses/shared.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

using Ranks = std::vector<RankJournal>;

constexpr size_t kCollectivesShown = 6;
constexpr size_t kFarthestRejoining = 200;  // lines

// The last line that two ranks ran together, and the kinds of line with which they went on.
struct Fork {
  TrailEntry line;
  std::set<std::string> after;
};

// A branch that only one rank takes, such as for printing, is passed over if both come to one line again.
std::optional<Fork> find_fork(const std::vector<TrailEntry>& one, const std::vector<TrailEntry>& other) {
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

std::string describe_collective(const CollectiveEntry& call) {
  return fmt::format("{}({}){}{}", call.operation, call.arguments, call.in_backward ? " in backward" : "",
                     call.site.known() ? fmt::format(" at line {}", call.site.line) : "");
}

void describe_positions(const FailedTrial& given, Finding& finding) {
  const Ranks& ranks = *given.outcome.run.journals;
  size_t met = SIZE_MAX;
  for (size_t rank = 0; rank < ranks.size(); ++rank)
    met = std::min(met, ranks[rank].collectives.size() - (given.outcome.run.ranks.at(rank).unmet ? 1 : 0));
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::vector<CollectiveEntry>& calls = ranks[rank].collectives;
    const bool waits = given.outcome.run.ranks[rank].unmet.has_value() && !calls.empty();
    std::vector<std::string>& shown = finding.collectives.emplace_back();
    for (const CollectiveEntry& call : calls | std::views::drop(met - std::min(met, kCollectivesShown)))
      shown.push_back(describe_collective(call));
    if (!waits) shown.emplace_back("the end of the script");
    finding.evidence.push_back(fmt::format("rank {}, after {}, {}", rank, counted(ranks[rank].all_updates(), "update"),
                                           waits ? "calls " + describe_collective(calls.back()) : "has ended"));
  }
}

// The first batch after which a rank has made fewer backward passes than another.
std::optional<std::pair<int, BatchEntry>> find_skipped_batch(const Ranks& ranks) {
  const auto after = [](const RankJournal& journal, const BatchEntry& batch, ptrdiff_t index) -> std::optional<int> {
    const auto in_epoch = [&](const BatchEntry& one) {
      return one.dataset == batch.dataset && one.number == batch.number;
    };
    auto own = journal.batches | std::views::filter(in_epoch);
    const std::vector<BatchEntry> batches(own.begin(), own.end());
    if (index + 1 < std::ssize(batches)) return batches[index + 1].backwards - batches[index].backwards;
    const auto end = std::ranges::find_if(journal.epoch_ends, in_epoch);
    return index + 1 == std::ssize(batches) && end != journal.epoch_ends.end()
               ? std::optional(end->backwards - batches[index].backwards)
               : std::nullopt;
  };
  std::map<std::pair<int, int>, int> counts;
  for (BatchEntry batch : ranks[0].batches) {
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

// The same for an epoch that was skipped through: the rank, and the epoch's number.
std::optional<std::pair<int, int>> find_epoch_with_skip(const Ranks& ranks) {
  for (size_t i = 0; i < ranks[0].epoch_ends.size(); ++i) {
    const EpochEndEntry& first = ranks[0].epoch_ends[i];
    for (int rank = 1; rank < std::ssize(ranks) && i < ranks[rank].epoch_ends.size(); ++rank) {
      const EpochEndEntry& other = ranks[rank].epoch_ends[i];
      if (other.dataset != first.dataset || other.batches != first.batches) return std::nullopt;
      if (other.backwards != first.backwards)
        return std::pair(first.backwards < other.backwards ? 0 : rank, first.number);
    }
  }
  return std::nullopt;
}

int64_t longest_end(const Ranks& ranks, const EpochEntry& epoch) {
  int64_t longest = 0;
  for (const RankJournal& journal : ranks) {
    for (const EpochEndEntry& end : journal.epoch_ends)
      longest = std::max(longest, end.dataset == epoch.dataset && end.number == epoch.number ? end.batches : 0);
  }
  return longest;
}

// Each rank's batches in the first epoch in which they differ, and that epoch.
std::pair<std::vector<int64_t>, EpochEntry> find_uneven_epoch(const Ranks& ranks) {
  for (const EpochEntry& epoch : ranks[0].epochs) {
    const auto in_epoch = [&](const EpochEntry& one) {
      return one.dataset == epoch.dataset && one.number == epoch.number;
    };
    std::vector<int64_t> lengths;
    bool communicates = false;
    for (const RankJournal& journal : ranks) {
      const auto order = std::ranges::find_if(journal.orders, in_epoch);
      const auto end = std::ranges::find_if(journal.epoch_ends, in_epoch);
      const bool ended = end != journal.epoch_ends.end();
      // Skipped batches are not in the journal. A rank that is still reading a stream has at least one more than those
      // that ended.
      const int64_t delivered =
          ended ? end->batches
                : std::max(std::ranges::count_if(journal.batches, in_epoch), longest_end(ranks, epoch) + 1);
      if (std::ranges::any_of(journal.epochs, in_epoch))
        lengths.push_back(order != journal.orders.end() ? order->length : delivered);
      // A rank that is still in the epoch is the one that has more.
      communicates = communicates || (!ended && !journal.epochs.empty() && in_epoch(journal.epochs.back()));
    }
    const bool any_ended = longest_end(ranks, epoch) > 0;
    const bool trains = std::ranges::none_of(ranks[0].evaluating, in_epoch);
    if (lengths.size() == ranks.size() && any_ended && (communicates || (trains && ranks[0].joins.empty())) &&
        std::ranges::min(lengths) != std::ranges::max(lengths))
      return {lengths, epoch};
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
  const Ranks& ranks = *given.outcome.run.journals;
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
        "rank {} skips backward for batch {} of epoch {}, so the ranks' reductions pair up wrongly, and at last with "
        "nothing",
        skipped->first, skipped->second.step, skipped->second.number + 1);
    std::tie(finding.where, finding.replica, finding.fix) = std::tuple(backward, skipped->first, kSkipFix);
    return {{finding}};
  }
  if (const auto skipped = find_epoch_with_skip(ranks)) {
    finding.message = fmt::format(
        "rank {} skips backward in epoch {}, so the ranks' reductions pair up wrongly, and at last with nothing",
        skipped->first, skipped->second + 1);
    std::tie(finding.where, finding.replica, finding.fix) = std::tuple(backward, skipped->first, kSkipFix);
    return {{finding}};
  }
  if (const auto [lengths, epoch] = find_uneven_epoch(ranks); !lengths.empty()) {
    finding.message = fmt::format("the ranks have {} batches, so one waits for another that has left the loop",
                                  fmt::join(lengths, " and "));
    std::tie(finding.where, finding.fix, finding.repair) =
        std::tuple(epoch.site, kUnevenFix, "every epoch cut to the shortest");
    if (epoch.made != epoch.site && epoch.made.known())
      finding.related.push_back({epoch.made, "the DataLoader is made here"});
    const Trial even = given.trial.with(repair::kEvenEpochs);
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
