#include "supervisor/diagnose/loop/loop.h"

#include <algorithm>
#include <numeric>

#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

auto& registered_checks() {
  static std::multimap<int, std::pair<LoopCheck::Function, LoopCheck::Of>> checks;
  return checks;
}

}  // namespace

LoopCheck::LoopCheck(int place, Function run, Of ranks) { registered_checks().emplace(place, std::pair(run, ranks)); }

std::vector<int> Loop::data_ranks() const {
  std::vector<int> all(runner.journals().size());
  std::iota(all.begin(), all.end(), 0);
  return sharding ? sharding->data_ranks : all;
}

void Loop::with_view(std::vector<int> chosen, const std::function<void(Loop&)>& check) {
  if (chosen.size() < runner.journals().size()) view = std::move(chosen);
  viewed = in_view(runner.run(runner.watched()).journals);
  check(*this);
  view.clear();
}

void Loop::with_data_ranks(const std::function<void(Loop&)>& check) { with_view(data_ranks(), check); }

void check_loop(Loop& loop) {
  const std::vector<int> data_ranks = loop.data_ranks();
  for (const auto& [place, entry] : registered_checks()) {
    const auto& [check, of] = entry;
    if (of == LoopCheck::Of::all_ranks) check(loop);
    if (of == LoopCheck::Of::data_ranks) loop.with_data_ranks(check);
    const size_t known = loop.result.findings.size();
    for (size_t second = 1; of == LoopCheck::Of::pairs_of_data_ranks && second < data_ranks.size(); ++second) {
      for (size_t first = 0; first < second && loop.result.findings.size() == known; ++first)
        loop.with_view({data_ranks[first], data_ranks[second]}, check);
    }
  }
}

int first_rounds(const RankJournal& journal) {
  const auto next = std::ranges::find_if(journal.updates, [](const UpdateEntry& update) {
    return update.begins_round && update.step >= std::max(update.optimizers, 1);
  });
  return next == journal.updates.end() || next->update != next->step ? 1 : next->step;
}

std::shared_ptr<const std::vector<RankJournal>> Loop::in_view(
    std::shared_ptr<const std::vector<RankJournal>> all) const {
  if (view.empty() || all->size() != runner.journals().size()) return all;
  auto chosen = std::make_shared<std::vector<RankJournal>>();
  for (const int rank : view) chosen->push_back(all->at(rank));
  return chosen;
}

std::optional<TrialRun> Loop::rerun(const Repair& repair, int steps) const {
  const Trial trial = runner.watched().with(repair);
  try {
    TrialRun run = runner.run(steps > 0 ? with_steps(trial, steps) : trial);
    run.journals = in_view(run.journals);
    return run.journals->size() == ranks().size() ? std::optional(run) : std::nullopt;
  } catch (const CannotCheck& error) {
    not_checked("a rerun that was to confirm a cause: " + first_line(error.what()));
    return std::nullopt;
  }
}

std::optional<RankJournal> Loop::on_one_gpu() const {
  try {
    const TrialRun run = runner.run(with_one_gpu(runner.watched()));
    return run.journals->size() == 1 && !run.failure ? std::optional(run.journals->front()) : std::nullopt;
  } catch (const CannotCheck& error) {
    not_checked("the script as it runs on one GPU: " + first_line(error.what()));
    return std::nullopt;
  }
}

void Loop::report(CheckId check, Finding finding, const std::string& confirmation) const {
  result.checks.failed(check, finding.message);
  finding.trial = runner.watched();
  if (!confirmation.empty()) finding.confirm(confirmation);
  finding.weigh(accept);
  result.add(finding);
}

void Loop::not_checked(const std::string& text) const {
  if (std::ranges::count(result.not_checked, text) == 0) result.not_checked.push_back(text);
}

}  // namespace dpcheck
