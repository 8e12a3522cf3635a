#include "supervisor/check/script_course.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "supervisor/diagnose/loop/loop.h"
#include "supervisor/diagnose/loop/rows.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

constexpr int kMostUpdatesOfControl = 4096;
constexpr int kFirstSkippedUpdates = 8;
constexpr int kUpdatesAfterNovelty = 8;
constexpr double kShareOfBudget = 1.0 / 150;  // for following true epochs
constexpr double kSecondsWithoutBudget = 120;
// A fast loop is followed to this update, if that takes at most kSharesForFar times kShareOfBudget of the budget.
constexpr double kFarUpdates = 6000;
constexpr double kSharesForFar = 6;
constexpr double kSharesForUnevenEpochs = 30;

using Ranks = std::vector<RankJournal>;

std::set<Location> lines_of(const Ranks& ranks, std::vector<int> LinesEntry::* list) {
  std::set<Location> lines;
  for (const RankJournal& journal : ranks) {
    for (const LinesEntry& file : journal.lines) {
      for (const int line : file.*list) lines.insert({file.file, line});
    }
  }
  return lines;
}

bool has_short_epochs(const Ranks& ranks) {
  return std::ranges::any_of(ranks, [](const RankJournal& journal) { return journal.course().has_short_epochs; });
}

bool pretends(const Ranks& ranks) {
  return has_short_epochs(ranks) || std::ranges::any_of(ranks, [](const RankJournal& journal) {
           return journal.course().first_skipped >= 0 || !journal.filled.empty();
         });
}

bool fails_there(const TrialRun& run, const Failure& failure) {
  return run.failure && run.failure->where.file == failure.where.file && run.failure->where.line == failure.where.line;
}

// Under the working folder or the script's, and in no hidden folder there.
bool is_of_project(const std::filesystem::path& file, const ScenarioFile& script) {
  namespace fs = std::filesystem;
  const std::array roots{fs::path(script.script.value_or(ScriptCall()).folder), fs::path(script.path).parent_path()};
  return std::ranges::any_of(roots, [&](const fs::path& root) {
    const fs::path inside = file.lexically_relative(fs::weakly_canonical(fs::absolute(root / ".")));
    return std::ranges::none_of(inside, [](const fs::path& part) { return part.string().starts_with('.'); });
  });
}

enum class Blame { script, pretence, unknown };

Blame blame(ScriptRunner& runner, const Failure& failure, int update) {
  const RankJournal& seen = runner.journals()[0];
  const int64_t weights = seen.updates.empty() ? 0 : count_weights(seen.updates[0]);
  const bool is_affordable = !has_short_epochs(runner.journals()) && seen.cuts.empty() &&
                             update <= kMostUpdatesOfControl && update * weights <= 8 * budget::kWatchedWeights;
  Trial computed = runner.watched();
  computed.feed.course = {false, is_affordable ? 2 * update + 1 : 0, is_affordable ? update + 2 : 0};
  computed.feed.full_batches = computed.feed.full_batches || is_affordable;
  computed = with_steps(computed, std::max(update + 3, static_cast<int>(computed.batches.size())));
  const TrialRun control = runner.run(computed);
  const bool fails = fails_there(control, failure);
  // If the error comes both when skipping and when computing, the skipping has not caused it.
  if (fails && (is_affordable || !has_short_epochs(runner.journals()))) return Blame::script;
  // A line that runs in every step has run in the control too, but that clears only the steps that the control reached.
  const bool is_rare_line =
      std::ranges::count(seen.epoch_ends, update, &JournalEntry::update) > 0 ||
      std::ranges::any_of(seen.phases, [&](const PhaseEntry& one) { return one.has_new_line && one.first == update; });
  const auto runs_the_line = [&](const TrialRun& run) {
    return lines_of(*run.journals, &LinesEntry::ran).contains({failure.where.file, failure.where.line});
  };
  if (!fails && (is_affordable || is_rare_line) && runs_the_line(control)) return Blame::pretence;
  const TrialRun alone = runner.run(with_one_gpu(runner.watched()));
  if (runs_the_line(alone) && !alone.failure) return Blame::script;
  // A loop that asks for the batches which `len` has promised does not get them in a short epoch.
  return is_affordable || failure.message.find("StopIteration") != std::string::npos ? Blame::pretence : Blame::unknown;
}

// The lengths of the ranks' first epochs, if they differ.
std::vector<int64_t> uneven_lengths(const Ranks& ranks) {
  for (const EpochEntry& epoch : training_epochs(ranks[0])) {
    std::vector<int64_t> lengths;
    for (const RankJournal& journal : ranks) {
      if (const OrderEntry* order = order_of(journal, epoch.dataset, epoch.number)) lengths.push_back(order->length);
    }
    if (!lengths.empty() && std::ranges::min(lengths) != std::ranges::max(lengths)) return lengths;
  }
  return {};
}

Reach reach_of(const Ranks& ranks) {
  const RankJournal& seen = ranks[0];
  if (has_short_epochs(ranks)) return {seen.course().whole_epochs_until, false};
  return {seen.all_updates(), seen.ended_by_itself()};
}

// The last update in which something new happens. Later runs stop there. Phases at the very end do not count, since a
// loss that changes in each step always has one.
int last_novelty(const Ranks& ranks, int until) {
  int last = 0;
  for (const RankJournal& journal : ranks) {
    for (const PhaseEntry& phase : journal.phases) last = phase.first + 2 < until ? std::max(last, phase.first) : last;
    for (const JournalEntry& evaluation : journal.evaluations)
      last = evaluation.update < until ? std::max(last, evaluation.update) : last;
  }
  return last;
}

// A loop that has run all its lines, and counts nothing, does at any update what it has done at the first.
bool may_count_updates(const Ranks& ranks) {
  const std::vector<UpdateEntry>& updates = ranks[0].updates;
  return updates.size() < 3 || updates[1].counters != updates[2].counters || !ranks[0].schedules.empty() ||
         !ranks[0].ended_by_itself() ||
         !std::ranges::includes(lines_of(ranks, &LinesEntry::ran), lines_of(ranks, &LinesEntry::statements));
}

bool shows_more(const Ranks& far, const Ranks& near) {
  const auto changes = [](const Ranks& ranks) {
    return std::ranges::count(ranks[0].phases, false, &PhaseEntry::has_new_line);
  };
  return far.size() == near.size() &&
         (!std::ranges::includes(lines_of(near, &LinesEntry::ran), lines_of(far, &LinesEntry::ran)) ||
          far[0].evaluations.size() > near[0].evaluations.size() || changes(far) > changes(near) ||
          (first_unlike(far, &UpdateEntry::weights) && !first_unlike(near, &UpdateEntry::weights)));
}

}  // namespace

void undo_harmful_cutting(ScriptRunner& runner, ScenarioResult& result) {
  if (runner.journals().empty() || runner.journals()[0].cuts.empty()) return;
  const std::optional<Failure> failure = runner.run(runner.watched()).failure;
  const auto mends = [&](bool Feed::* restores) {
    Trial whole = with_steps(runner.watched(), std::max(failure->step, 0) + 1);
    whole.feed.*restores = true;
    const std::optional<Failure> again = runner.run(whole).failure;
    return !again || again->where != failure->where;
  };
  const CutEntry cut = runner.journals()[0].cuts.front();
  const bool raises = failure && failure->kind == Failure::Kind::exception;
  if (raises && cut.stride > 1 && mends(&Feed::full_examples)) {
    runner.watch_again({.full_examples = true});
    return undo_harmful_cutting(runner, result);
  }
  if (raises && mends(&Feed::full_batches)) {
    runner.watch_again({.full_batches = true});
    result.notes.emplace_back("the script fails on smaller batches, so it was run again with whole ones");
    return;
  }
  result.not_checked.push_back(
      fmt::format("the batches at their full size: the model is large, so {} kept {} rows of each{}; --thorough takes "
                  "them whole",
                  runner.has_ranks() ? "each rank" : "the script", cut.rows,
                  cut.stride > 1 ? fmt::format(", and one token or line of pixels in {}", cut.stride) : ""));
}

void undo_harmful_skipping(ScriptRunner& runner, ScenarioResult& result) {
  const std::optional<Failure> failure = runner.first_run().run.failure;
  const CourseEntry course = runner.journals()[0].course();
  if (course.first_skipped >= 0 && !course.obstacle.empty()) {
    result.notes.push_back("the script cannot be skipped through, since later on " + course.obstacle);
    Feed unskipped = runner.watched().feed;
    unskipped.course = {false};
    runner.watch_again(unskipped);
    return undo_harmful_skipping(runner, result);
  }
  if (!failure || failure->kind == Failure::Kind::collective || !pretends(runner.journals())) return;
  // An evaluation in which one row stands for most may lack whole classes, and fail for that.
  Trial whole = runner.watched();
  whole.feed.full_batches = true;
  if (!runner.journals()[0].filled.empty() && runner.journals()[0].cuts.empty() &&
      !fails_there(runner.run(whole), *failure)) {
    runner.watch_again({.full_batches = true});
    return undo_harmful_skipping(runner, result);
  }
  const int update = std::ranges::min_element(runner.journals(), {}, &RankJournal::all_updates)->all_updates();
  const Blame blamed = blame(runner, *failure, update);
  if (blamed == Blame::script) return;
  const std::string error =
      fmt::format("{}:{} raises {}", std::filesystem::path(failure->where.file).filename().string(),
                  failure->where.line, first_line(failure->message));
  Feed feed = runner.watched().feed;
  const int first_skipped = runner.journals()[0].course().first_skipped;
  if (first_skipped < 0 && !has_short_epochs(runner.journals())) {
    feed = {.full_batches = true};
  } else if (first_skipped >= 0 && update < first_skipped + kFirstSkippedUpdates) {
    feed.course = {false};
    result.notes.push_back("the script fails when it skips ahead: " + error);
  } else {
    feed.course.last_update = std::max(update - 1, 1);
    (blamed == Blame::unknown ? result.doubts : result.not_checked)
        .push_back(fmt::format("what follows update {}, where {}{}", update, error,
                               blamed == Blame::unknown ? ". dpcheck cannot tell whether that "
                                                          "comes from its skipping ahead; try a shorter job"
                                                        : " since dpcheck has skipped ahead"));
  }
  runner.watch_again(feed);
  if (feed.course.last_update == 0) undo_harmful_skipping(runner, result);
}

Reach look_further(ScriptRunner& runner, std::optional<double> budget) {
  const RankJournal& seen = runner.journals()[0];
  const CourseEntry course = seen.course();
  const Reach reach = reach_of(runner.journals());
  const int reached = reach.updates;
  const bool was_stopped_early = runner.watched().feed.course.last_update > 0 && !course.is_out_of_time;
  if (runner.first_run().run.failure || course.skipped == 0 || reach.is_end || was_stopped_early) return reach;
  Trial far = runner.watched();
  // A slow loop must still get to the end of its epoch.
  if (course.is_out_of_time && reached < course.whole_epochs_until && !seen.orders.empty() && seen.epoch_ends.empty()) {
    far.feed.course = {true, course.first_skipped};
    runner.watch_again(far.feed);
    return reach;
  }
  const std::vector<int64_t> uneven = uneven_lengths(runner.journals());
  if (!may_count_updates(runner.journals()) && uneven.empty()) return reach;
  const double rate = course.skipped / course.seconds;
  const double share = budget ? *budget * kShareOfBudget : kSecondsWithoutBudget;
  double updates = std::max(rate * share, std::min(kFarUpdates, rate * share * kSharesForFar));
  const double longest = uneven.empty() ? 0 : static_cast<double>(std::ranges::max(uneven));
  const bool ends_epoch = longest > reached && longest < rate * share * kSharesForUnevenEpochs;
  if (ends_epoch) updates = std::max(updates, longest);
  const int until = course.first_skipped + static_cast<int>(updates);
  if (2 * until < 3 * reached && !ends_epoch) return reach;
  runner.set_skip_seconds(budget::kSkipSeconds + 2 * updates / rate);
  far.feed.course = {true, until, ends_epoch ? 0 : until};
  const TrialRun run = runner.run(far);
  if (!run.failure && !shows_more(*run.journals, runner.journals()))
    return run.journals->empty() ? reach : reach_of(*run.journals);
  const bool is_sound = !run.failure && !first_unlike(*run.journals, &UpdateEntry::weights);
  far.feed.course = {true,
                     is_sound ? std::min(until, last_novelty(*run.journals, until) + kUpdatesAfterNovelty) : until};
  runner.watch_again(far.feed);
  return reach_of(is_sound ? *run.journals : runner.journals());
}

void describe_course(const ScriptRunner& runner, const Reach& reach, ScenarioResult& result) {
  const Ranks& ranks = runner.journals();
  const RankJournal& seen = ranks[0];
  const CourseEntry course = seen.course();
  std::ranges::set_difference(lines_of(ranks, &LinesEntry::statements), lines_of(ranks, &LinesEntry::ran),
                              std::back_inserter(result.not_reached));
  // Files outside the project, such as editable installs and downloaded code, are not listed.
  std::erase_if(result.not_reached, [&](const Location& line) { return !is_of_project(line.file, result.file); });
  if (pretends(ranks))
    result.notes.emplace_back(
        "once dpcheck skipped ahead, the script's output was not shown, and the files that it wrote hold no real "
        "results");
  if (const std::optional<Failure>& failure = runner.first_run().run.failure) {
    const bool is_unpaired = failure->kind == Failure::Kind::collective;
    return result.checks.failed(is_unpaired ? CheckId::collectives : CheckId::run, first_line(failure->message));
  }
  const int updates = std::max(seen.all_updates(), reach.updates);
  const bool ends = reach.is_end || seen.ended_by_itself();
  result.checks.held(
      CheckId::run,
      fmt::format("that the script runs {}{}", ends ? "to its end" : "for " + counted(updates, "update"),
                  course.skipped > 0 ? fmt::format(", skipping ahead after update {}", course.first_skipped) : ""));
  if (ranks.size() > 1)
    result.checks.held(CheckId::collectives,
                       fmt::format("that the ranks' {} pair up", counted(std::ssize(seen.collectives), "collective")));
  if (reach.is_end) return;
  const std::string why = course.obstacle.empty() ? "" : "; it cannot skip ahead, since " + course.obstacle;
  if (!ends)
    result.not_checked.push_back(fmt::format("what follows update {}, where the script was stopped{}", updates, why));
  if (!has_short_epochs(ranks)) return;
  result.not_checked.push_back(
      fmt::format("what comes only after update {} of whole epochs: later ones were ended early{}", reach.updates,
                  ends ? why : ""));
  if (const std::vector<int64_t> uneven = uneven_lengths(ranks); !uneven.empty() && uneven[0] > reach.updates)
    result.not_checked.push_back(fmt::format(
        "whether the ranks end together: their epochs have {} batches, which hangs unless the script evens that out",
        fmt::join(uneven, " and ")));
}

}  // namespace dpcheck
