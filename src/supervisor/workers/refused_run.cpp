#include "supervisor/workers/refused_run.h"

#include <fmt/format.h>

#include <algorithm>

namespace dpcheck {
namespace {

// A rank may wait in its model's call while another is refused, so the process that got furthest tells.
std::optional<EndNote> telling_error(const std::vector<RankNotes>& ranks, std::vector<EndNote> ends) {
  for (const RankNotes& notes : ranks) std::ranges::copy(notes.finished, std::back_inserter(ends));
  std::erase_if(ends, [](const EndNote& end) { return !end.has_raised; });
  if (ends.empty()) return std::nullopt;
  return std::ranges::max(ends, {},
                          [](const EndNote& end) { return std::pair(end.is_refused_connection, end.last_model_call); });
}

double time_of_last_update(const std::vector<RankNotes>& ranks) {
  return ranks.empty() || ranks[0].updates.empty() ? 0 : ranks[0].updates.back().time;
}

}  // namespace

// A script may catch a refusal, and fail for want of the answer some lines later. Once it calls its model again, it
// has got over it.
bool was_refused_after_training(const Failure& failure, const ScriptEnding& ending, const std::vector<RankNotes>& ranks,
                                const std::vector<EndNote>& failed) {
  if (ending.refused.empty()) return false;
  const RefusedSend& refused = ending.refused.front();
  const std::optional<EndNote> error = telling_error(ranks, failed);
  const bool is_certain = error && (error->is_refused_connection || refused.time > error->line_began);
  const bool is_possible = error ? refused.time > error->last_model_call
                                 : (ending.stalled || ending.status != 0) && refused.time > time_of_last_update(ranks);
  if (is_certain && error->is_after_training) return true;
  if (!is_certain && !is_possible) return false;
  const std::string line =
      failure.where.known() ? fmt::format(" at {}:{}", failure.where.file, failure.where.line) : "";
  if (refused.server.empty() && ranks.empty()) throw CannotCheck(to_string(refused));
  // The other ranks then fail for want of the one that has left.
  if (!error && !ending.stalled)
    throw CannotCheck(fmt::format("{}\nthe script then ended with status {}", to_string(refused), ending.status));
  throw CannotCheck(fmt::format("{}\nthe script then failed{}: {}", to_string(refused), line,
                                failure.message.substr(0, failure.message.find('\n'))));
}

}  // namespace dpcheck
