#include "supervisor/check/script_review.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "supervisor/check/coverage.h"
#include "supervisor/judge/wording.h"
#include "supervisor/workers/cluster.h"

namespace dpcheck {
namespace {

std::string seen_only(const ScenarioResult& result) {
  return fmt::format("this was seen in the script itself; {}", result.doubts.empty()
                                                                   ? "its captured calls pass when they are replayed"
                                                                   : "the replay of its calls is inconclusive");
}

// Whether the script has itself done, without an error, what fails in this finding.
bool script_did_that(const Finding& finding, const CapturedModel& model, bool script_failed) {
  // The replay puts the whole batch on one GPU, which a script with several never does.
  if (finding.code == "out-of-memory") return !script_failed;
  if (is_real(finding.trial.devices)) return false;
  if (finding.trial.recorded) return finding.raised && !script_failed && !model.weights.empty();
  if (finding.trial.wrapping != Wrapping::whole) return false;
  if (finding.code == "crash" || finding.code == "hang") return !script_failed;
  // The wrapper moves the lengths, which a script without one had left on the CPU.
  return finding.code == "fails-on-cpu" || (model.on_gpu && finding.code != "lengths-on-gpu");
}

// What worked in the script, and fails when it is replayed, has lost something on the way.
void distrust_replay(ScenarioResult& result, const CapturedModel& model, bool script_failed) {
  if (result.unreadable) {
    result.unreadable = false;
    result.doubts = {"its calls could not be replayed: " + (model.error.empty() ? result.doubts.front() : model.error)};
  }
  if (model.raised || result.findings.empty()) return;
  const Finding& first = result.findings.front();
  if (!script_did_that(first, model, script_failed)) return;
  result.doubts.push_back(fmt::format(
      "a call that worked in the script fails when it is replayed by itself{}: {}",
      first.where.known() ? fmt::format(", at {}:{}", first.where.file, first.where.line) : "", first.message));
  if (first.code == "out-of-memory") result.doubts.back() += "; `--devices virtual` has no such limit";
  result.findings.clear();
  result.batches.clear();
  result.blocked.clear();
}

// The replay has no optimiser, so only the script itself shows what that does to the ranks.
void compare_weights(ScenarioResult& result, const CapturedModel& model, const Trial& trial) {
  if (!model.weights.contains(0) || result.verdict() == Verdict::inconsistent) return;
  const std::vector<std::string>& first = model.weights.at(0);
  for (const auto& [rank, digests] : model.weights) {
    const auto [ours, theirs] = std::ranges::mismatch(first, digests);
    if (ours == first.end() || theirs == digests.end()) continue;
    result.findings.push_back(
        {.code = "ranks-out-of-sync",
         .message = fmt::format("ranks 0 and {} have different weights after update {}, and so train different models",
                                rank, ours - first.begin() + 1),
         .where = model.update,
         .evidence = {seen_only(result)},
         .fix = "whatever changes weights or gradients after backward (learning rate, clipping, skipped steps, "
                "loading) must do the same on every rank",
         .replica = rank,
         .trial = trial});
    return;
  }
}

}  // namespace

void ScriptReview::amend(ScenarioResult& result) {
  const CapturedModel& model = *std::ranges::find(checked_, result.file.source.model, &CapturedModel::id);
  const Trial trial{.strategy = model.wrapper == "ddp" ? StrategyKind::ddp : StrategyKind::dp,
                    .wrapping = model.wrapper.empty() ? Wrapping::whole : Wrapping::wrapper,
                    .devices = result.runs.empty() ? Devices::virtual_gpu : result.runs.back().devices,
                    .gpus = result.runs.empty() || model.wrapper.empty() ? 1 : result.runs.back().gpus};
  const bool failed = ending_.status != 0 || ending_.stalled;
  distrust_replay(result, model, failed);
  compare_weights(result, model, trial);
  any_finding_ = any_finding_ || result.verdict() == Verdict::inconsistent;

  result.not_checked.insert(result.not_checked.begin(), "the loss, the optimiser and all other code outside the model");
  if (!model.trained) result.not_checked.emplace_back("the script's own backward, which it did not reach");
  if (model.wrapper.empty())
    result.notes.emplace_back("the script does not wrap this model, so this is what would happen if it did");
  if (&model != &checked_.back()) return;
  for (const std::string& text : capture_.unseen) add_once(result.not_checked, text);
  if (failed) explain_ending(result, trial);
}

// A script that has died is never called consistent.
void ScriptReview::explain_ending(ScenarioResult& result, const Trial& trial) const {
  const std::optional<ScriptFailure>& failure = capture_.failure;
  const std::string how = ending_.stalled ? "the script stalled"
                          : failure       ? "the script failed: " + first_line(failure->message)
                                          : fmt::format("the script ended with status {}", ending_.status);
  const bool in_model = failure ? !failure->model.empty() || failure->out_of_memory : !capture_.waiting.empty();
  if (any_finding_) return result.notes.push_back(how);
  if (!failure && (ending_.status == 128 + SIGKILL || ending_.status == 128 + SIGTERM))
    return result.doubts.push_back("the script was killed from outside, as happens when memory runs out");
  if (!in_model) return result.doubts.push_back(how + "; the calls of its model do not explain that");
  Finding finding{.code = ending_.stalled          ? "hang"
                          : !failure               ? "crash"
                          : failure->out_of_memory ? "out-of-memory"
                                                   : "unexplained",
                  .message = how,
                  .where = failure ? failure->where : capture_.waiting.front(),
                  .evidence = {seen_only(result)},
                  .fix =
                      "look for what the replay lacks: the loss, the optimiser's state, other models, and the weights "
                      "as training has changed them",
                  .traceback = failure ? failure->traceback : "",
                  .trial = trial};
  for (const Location& where : capture_.waiting) {
    if (where != finding.where) finding.related.push_back({where, "another rank waits here"});
  }
  result.findings.push_back(finding);
}

}  // namespace dpcheck
