#include "supervisor/diagnose/rescue.h"

#include <fmt/format.h>

#include <algorithm>

#include "supervisor/judge/wording.h"

namespace dpcheck {

std::optional<Rescued> rescue_with(const FailedTrial& given, RepairKind kind) {
  if (!given.raised() || given.trial.has(kind)) return std::nullopt;
  const Trial trial = given.trial.with(kind);
  Outcome watched{given.watch(trial)};
  if (!watched.moved_on_from(given.outcome)) return std::nullopt;
  return Rescued{trial, watched.run};
}

Finding from_events(const std::vector<Event>& events, const FailedTrial& given, const Code& code, std::string fix,
                    const std::string& done) {
  const Event& first = events.front();
  Finding finding{.code = code.name(),
                  .message = fmt::format("{} {}", quoted_or(first.subject), first.detail),
                  .where = first.where.known() ? first.where : given.place(),
                  .subject = first.subject,
                  .fix = std::move(fix),
                  .repair = fmt::format("{} {}", quoted_or(first.subject, "it"), done),
                  .replica = first.replica};
  const auto relate = [&](const Location& where, const std::string& note) {
    const auto same_line = [&](const Location& other) { return other.file == where.file && other.line == where.line; };
    const bool listed = same_line(finding.where) || std::ranges::any_of(finding.related, same_line, &Related::where);
    if (where.known() && !listed) finding.related.push_back({where, note});
  };
  for (const Event& event : events) {
    relate(event.origin, quoted_or(event.subject, "such a tensor") + " is made here");
    relate(event.where, fmt::format("{} {}", quoted_or(event.subject), event.detail));
  }
  return finding;
}

}  // namespace dpcheck
