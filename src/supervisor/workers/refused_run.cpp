#include "supervisor/workers/refused_run.h"

#include <fmt/format.h>

#include <algorithm>

namespace dpcheck {
namespace {

std::vector<EndEntry> errors_of(const std::vector<RankJournal>& ranks, std::vector<EndEntry> ends) {
  for (const RankJournal& journal : ranks) std::ranges::copy(journal.finished, std::back_inserter(ends));
  std::erase_if(ends, [](const EndEntry& end) { return !end.has_raised; });
  return ends;
}

// If their counts differ, the refusal may have hidden a hang.
bool have_trained_alike(const std::vector<RankJournal>& ranks) {
  return std::ranges::all_of(ranks, [&](const RankJournal& journal) {
    return !journal.joins.empty() || journal.backwards.size() == ranks[0].backwards.size();
  });
}

double time_of_last_update(const std::vector<RankJournal>& ranks) {
  return ranks.empty() || ranks[0].updates.empty() ? 0 : ranks[0].updates.back().time;
}

}  // namespace

// A script may catch a refusal, and fail for want of the answer some lines later. Once it calls its model again, it
// has got over it.
bool was_refused_after_training(const Failure& failure, const ScriptEnding& ending,
                                const std::vector<RankJournal>& ranks, const std::vector<EndEntry>& failed) {
  if (ending.refused.empty()) return false;
  const RefusedSend& refused = ending.refused.front();
  const std::vector<EndEntry> errors = errors_of(ranks, failed);
  const auto is_certain = [&](const EndEntry& error) { return error.is_refusal || refused.time > error.line_began; };
  const auto is_late = [&](const EndEntry& error) { return is_certain(error) && error.is_after_training; };
  if (!errors.empty() && std::ranges::all_of(errors, is_late) && have_trained_alike(ranks)) return true;
  // A rank may wait in its model's call while another is refused, so the one that got furthest tells.
  const bool is_possible =
      errors.empty() ? (ending.stalled || ending.status != 0) && refused.time > time_of_last_update(ranks)
                     : std::ranges::any_of(errors, &EndEntry::is_refusal) ||
                           refused.time > std::ranges::max(errors, {}, &EndEntry::last_model_call).last_model_call;
  if (!is_possible) return false;
  const std::string line =
      failure.where.known() ? fmt::format(" at {}:{}", failure.where.file, failure.where.line) : "";
  if (refused.server.empty() && ranks.empty()) throw CannotCheck(to_string(refused));
  // The other ranks then fail for want of the one that has left.
  if (errors.empty() && !ending.stalled)
    throw CannotCheck(fmt::format("{}\nthe script then ended with status {}", to_string(refused), ending.status));
  throw CannotCheck(fmt::format("{}\nthe script then failed{}: {}", to_string(refused), line,
                                failure.message.substr(0, failure.message.find('\n'))));
}

}  // namespace dpcheck
