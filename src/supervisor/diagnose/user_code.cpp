#include "supervisor/diagnose/user_code.h"

#include <algorithm>
#include <regex>

#include "supervisor/judge/wording.h"

namespace dpcheck {
namespace {

bool in_library(const Location& where) {
  return where.file.find("/site-packages/") != std::string::npos ||
         where.file.find("/dist-packages/") != std::string::npos;
}

}  // namespace

void move_to_user_line(Finding& finding, const FailedTrial& given) {
  // A script's findings are at the user's call already. One about layers belongs where they are chosen.
  const bool of_layers = !finding.modules.empty() && !finding.subject.empty() && finding.modules[0] == finding.subject;
  const bool at_call = given.is_script() && of_layers;
  if ((!in_library(finding.where) && !at_call) || (given.outcome.raises() && !given.raised())) return;
  const TrialRun run = given.watch(given.on_one_gpu());
  std::vector<Event> own = run.events(Event::Kind::wrapper_call);
  const auto is_here = [&](const Event& call) {
    return call.where.file == finding.where.file && call.where.line == finding.where.line;
  };
  if (!in_library(finding.where) && std::ranges::none_of(own, is_here)) return;
  std::vector<Event> built = run.events(Event::Kind::parameter_defined);
  std::ranges::stable_partition(built,
                                [&](const Event& one) { return one.subject.starts_with(finding.subject + "."); });
  own.insert(of_layers ? own.begin() : own.end(), built.begin(), built.end());
  std::erase_if(own, [](const Event& event) { return !event.where.known() || in_library(event.where); });
  if (own.empty()) return;
  const Location shows = finding.where;
  finding.where = {own.front().where.file, own.front().where.line, own.front().where.function, shows.module};
  std::erase_if(finding.related, [&](const Related& one) { return one.where == own.front().where; });
  finding.related.push_back(
      {shows, in_library(shows) ? "the cause is in a library's code, here" : "the model is called here"});
}

std::string own_error(const FailedTrial& given) {
  std::string message = first_line(given.failure().message);
  if (given.trial.precision == Precision::model || !given.raised() ||
      !std::regex_search(message.substr(0, 1000), std::regex("[Dd]ouble|float64")))
    return message;
  Trial own = given.trial;
  own.precision = Precision::model;
  const std::optional<Failure> failure = given.judge.run_kept(own).failure;
  return failure && failure->where == given.failure().where ? first_line(failure->message) : message;
}

}  // namespace dpcheck
