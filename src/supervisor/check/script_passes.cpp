#include "supervisor/check/script_passes.h"

#include <fmt/format.h>

#include <algorithm>

namespace dpcheck {
namespace {

constexpr int64_t kLongestFullPass = 400;  // batches
constexpr int kMostHastenedUpdates = 500;

// The first pass that ranks have ended after different numbers of backward passes.
std::optional<int> find_unequal_pass(const std::vector<RankNotes>& ranks) {
  for (const BatchNote& end : ranks[0].pass_ends) {
    const auto is_unequal = [&](const BatchNote& other) {
      return other.dataset == end.dataset && other.number == end.number && other.backwards != end.backwards;
    };
    for (const RankNotes& rank : ranks) {
      if (rank.joins.empty() && std::ranges::any_of(rank.pass_ends, is_unequal)) return end.number;
    }
  }
  return std::nullopt;
}

}  // namespace

void undo_harmful_shortening(ScriptRunner& runner, ScenarioResult& result) {
  int64_t longest = 0;
  for (const RankNotes& notes : runner.notes()) {
    for (const OrderNote& order : notes.orders) longest = std::max(longest, order.shortened ? order.length : 0);
  }
  if (longest == 0) return;
  const std::optional<Failure> failure = runner.run(runner.watched()).failure;
  const bool no_update = runner.notes()[0].updates.empty() && !runner.notes()[0].backwards.empty();
  const bool at_an_end =
      failure && std::ranges::any_of(runner.notes(), [](const RankNotes& notes) { return !notes.pass_ends.empty(); });
  const bool is_too_long = longest > kLongestFullPass;
  if (!no_update && (!at_an_end || (is_too_long && failure->kind == Failure::Kind::collective)))
    return result.notes.push_back(
        fmt::format("long passes over the data were shortened; the longest has {} batches", longest));
  Feed feed = runner.watched().feed;
  feed.full_passes = true;
  runner.watch_again(feed, is_too_long || !at_an_end ? 0 : static_cast<int>(longest) + failure->step + 2);
  result.notes.emplace_back(
      "the script does not bear shortened passes over its data, so it was run again with whole ones");
}

void undo_harmful_cutting(ScriptRunner& runner, ScenarioResult& result) {
  if (runner.notes().empty() || runner.notes()[0].cuts.empty()) return;
  const std::optional<Failure> failure = runner.run(runner.watched()).failure;
  if (failure && failure->kind == Failure::Kind::exception) {
    Trial whole = with_steps(runner.watched(), std::max(failure->step, 0) + 1);
    whole.feed.full_batches = true;
    if (const std::optional<Failure> again = runner.run(whole).failure; !again || again->where != failure->where) {
      runner.watch_again(whole.feed, static_cast<int>(runner.watched().batches.size()));
      result.notes.emplace_back("the script does not bear smaller batches, so it was run again with whole ones");
      return;
    }
  }
  const CutNote& cut = runner.notes()[0].cuts.front();
  result.not_checked.push_back(
      fmt::format("the batches at their full size: the model is large, so {} kept {} rows of each{}; --thorough takes "
                  "them whole",
                  runner.has_ranks() ? "each rank" : "the script", cut.rows,
                  cut.stride > 1 ? fmt::format(", and one token in {}", cut.stride) : ""));
}

void hasten_to_the_end(ScriptRunner& runner, ScenarioResult& result) {
  const std::optional<int> pass = find_unequal_pass(runner.notes());
  if (!pass || runner.run(runner.watched()).failure || runner.notes()[0].ended_by_itself()) return;
  Trial hastened = with_steps(runner.watched(), kMostHastenedUpdates);
  hastened.feed.whole_passes = *pass + 1;
  const TrialRun run = runner.run(hastened);
  if (run.failure && run.failure->kind == Failure::Kind::collective) {
    runner.watch_again(hastened.feed, kMostHastenedUpdates);
    result.notes.push_back(fmt::format("the passes after pass {} were cut to one batch, to reach the end", *pass + 1));
  } else if (run.failure || run.notes->empty() || !run.notes->front().ended_by_itself()) {
    result.not_checked.emplace_back(
        "whether the ranks end together: their epochs have different numbers of steps, which hangs at the end unless "
        "the script counts steps");
  }
}

}  // namespace dpcheck
