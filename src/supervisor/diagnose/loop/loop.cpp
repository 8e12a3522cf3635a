#include "supervisor/diagnose/loop/loop.h"

#include <algorithm>

#include "supervisor/diagnose/investigation.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

auto& registered_checks() {
  static std::multimap<int, LoopCheck::Function> checks;
  return checks;
}

}  // namespace

LoopCheck::LoopCheck(int place, Function run) { registered_checks().emplace(place, run); }

void check_loop(Loop& loop) {
  for (const auto& [place, check] : registered_checks()) check(loop);
}

std::optional<TrialRun> Loop::rerun(const Repair& repair, int steps) const {
  const Trial trial = runner.watched().with(repair);
  try {
    const TrialRun run = runner.run(steps > 0 ? with_steps(trial, steps) : trial);
    return run.notes->size() == ranks().size() ? std::optional(run) : std::nullopt;
  } catch (const CannotCheck& error) {
    not_checked("a rerun that was to confirm a cause: " + first_line(error.what()));
    return std::nullopt;
  }
}

std::optional<RankNotes> Loop::on_one_gpu() const {
  Trial trial = runner.watched();
  std::tie(trial.wrapping, trial.gpus) = std::pair(Wrapping::whole, 1);
  try {
    const TrialRun run = runner.run(trial);
    return run.notes->size() == 1 && !run.failure ? std::optional(run.notes->front()) : std::nullopt;
  } catch (const CannotCheck& error) {
    not_checked("the script as it runs on one GPU: " + first_line(error.what()));
    return std::nullopt;
  }
}

void Loop::report(Finding finding, const std::string& confirmation) const {
  finding.trial = runner.watched();
  finding.modules = {finding.where.module};
  finding.confirmed = !confirmation.empty();
  if (finding.confirmed) finding.evidence.push_back("confirmed: " + confirmation);
  finding.accepted = is_accepted(finding, accept);
  if (finding.warning) finding.accept_line = finding.code;
  result.findings.push_back(std::move(finding));
}

void Loop::checked(const std::string& text) const {
  if (std::ranges::count(result.checked, text) == 0) result.checked.push_back(text);
}

void Loop::not_checked(const std::string& text) const {
  if (std::ranges::count(result.not_checked, text) == 0) result.not_checked.push_back(text);
}

}  // namespace dpcheck
