#include "supervisor/diagnose/loop/loop.h"

#include <algorithm>

#include "supervisor/diagnose/investigation.h"
#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

auto& registered_checks() {
  static std::multimap<int, std::pair<LoopCheck::Function, LoopCheck::Of>> checks;
  return checks;
}

}  // namespace

LoopCheck::LoopCheck(int place, Function run, Of ranks) { registered_checks().emplace(place, std::pair(run, ranks)); }

void check_loop(Loop& loop) {
  for (const auto& [place, check] : registered_checks()) {
    if (loop.sharding && check.second == LoopCheck::Of::data_ranks)
      loop.data_ranks = loop.in_view(loop.runner.run(loop.runner.watched()).notes);
    check.first(loop);
    loop.data_ranks.reset();
  }
}

std::shared_ptr<const std::vector<RankNotes>> Loop::in_view(std::shared_ptr<const std::vector<RankNotes>> all) const {
  if (!sharding || all->size() != runner.notes().size()) return all;
  auto chosen = std::make_shared<std::vector<RankNotes>>();
  for (const int rank : sharding->data_ranks) chosen->push_back(all->at(rank));
  return chosen;
}

std::optional<TrialRun> Loop::rerun(const Repair& repair, int steps) const {
  const Trial trial = runner.watched().with(repair);
  try {
    TrialRun run = runner.run(steps > 0 ? with_steps(trial, steps) : trial);
    if (data_ranks) run.notes = in_view(run.notes);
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
