// Let an operator that fails try again with a tensor moved or cast. What it then accepts names the fault.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/diagnose/split_findings.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {
namespace {

struct Rescued {
  Trial trial;
  TrialRun run;
};

std::optional<Rescued> rescue_with(const FailedTrial& given, bool ModelRepairs::* repair) {
  if (!given.raised() || given.trial.model.*repair) return std::nullopt;
  Trial trial = given.trial;
  trial.model.*repair = true;
  Outcome watched{given.watch(trial)};
  if (!watched.moved_on_from(given.outcome)) return std::nullopt;
  return Rescued{trial, watched.run};
}

// The first event is the finding, and other lines with the same fault are listed beside it.
Finding from_events(const std::vector<Event>& events, const FailedTrial& given, std::string code, std::string fix,
                    const std::string& done) {
  const Event& first = events.front();
  Finding finding{.code = std::move(code),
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

constexpr const char* kLengthsFix =
    "call `.cpu()` on the lengths inside forward, since the wrapper moves every tensor argument to its GPU";

// Code that hands a tensor to NumPy fails outside any operator.
std::optional<Diagnosis> keep_argument_on_cpu(const FailedTrial& given) {
  for (const std::string& path : subjects_of(given.watch(given.trial).events(Event::Kind::argument_moved))) {
    Trial trial = given.trial;
    if (!trial.model.keep_on_cpu.insert(path).second) continue;
    const Outcome outcome = given.assess(trial);
    if (!outcome.moved_on_from(given.outcome) ||
        (outcome.run.failure && outcome.run.failure->where == given.failure().where))
      continue;
    // It is no repair if the argument now fails in some earlier line.
    const Location now = outcome.run.failure.value_or(Failure()).where;
    if (now.function == given.failure().where.function && now.line < given.failure().where.line) continue;
    return Diagnosis{{{"lengths-on-gpu",
                       fmt::format("`{}` is needed on the CPU, and the wrapper has moved it to the GPU", path),
                       given.place(),
                       path,
                       {},
                       kLengthsFix,
                       fmt::format("`{}` left on the CPU", path)}},
                     trial};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Diagnosis> move_strays(const FailedTrial& given) {
  const auto rescued = rescue_with(given, &ModelRepairs::move_strays);
  if (!rescued) return std::nullopt;
  // What the wrapper does not cut, it does not move either, and then the cut is the cause.
  const auto is_uncut = [](const auto& named) { return named.second.hidden && named.second.how != Cut::How::share; };
  if (given.on_replicas() && given.trial.spread.plan.cuts.empty() &&
      rescued->run.events(Event::Kind::stray_on_cpu).empty() &&
      std::ranges::any_of(search_for(given).plan.cuts, is_uncut)) {
    return std::nullopt;
  }
  Diagnosis diagnosis{{}, rescued->trial};
  if (const auto events = rescued->run.events(Event::Kind::stray_on_cpu); !events.empty()) {
    diagnosis.findings.push_back(from_events(events, given, "tensor-left-on-cpu",
                                             "make it on the input's device (`x.new_zeros(...)`, `device=x.device`); "
                                             "keep a lasting tensor in a buffer, and layers in a ModuleList",
                                             "moved to the GPU"));
  }
  if (const auto events = rescued->run.events(Event::Kind::stray_on_gpu); !events.empty()) {
    diagnosis.findings.push_back(from_events(
        events, given, "tensor-on-other-gpu",
        given.on_ranks() ? "use the rank's own device everywhere, never a fixed index"
                         : "take the device from the input, and reach tensors and layers only as registered members of "
                           "`self`: plain "
                           "attributes, stored bound methods and closures still point to the original on the first GPU",
        "moved to the GPU that uses it"));
  }
  return diagnosis.findings.empty() ? std::nullopt : std::optional(diagnosis);
}

std::optional<Diagnosis> move_lengths(const FailedTrial& given) {
  if (!given.raised() || given.trial.devices == Devices::cpu) return std::nullopt;
  const auto rescued = rescue_with(given, &ModelRepairs::lengths_to_cpu);
  const auto events = rescued ? rescued->run.events(Event::Kind::lengths_on_gpu) : std::vector<Event>();
  if (!rescued || events.empty())
    return given.trial.wrapping == Wrapping::whole ? keep_argument_on_cpu(given) : std::nullopt;
  return Diagnosis{{from_events(events, given, "lengths-on-gpu", kLengthsFix, "moved to the CPU")}, rescued->trial};
}

std::optional<Diagnosis> cast_dtypes(const FailedTrial& given) {
  const auto rescued = rescue_with(given, &ModelRepairs::cast_dtypes);
  const auto events = rescued ? rescued->run.events(Event::Kind::cast) : std::vector<Event>();
  if (!rescued || events.empty()) return std::nullopt;
  const char* fix =
      "convert it where it is made, with `.float()`, `.long()` or `.to(weight.dtype)`; NumPy's arrays are float64 "
      "unless told otherwise";
  return Diagnosis{{from_events(events, given, "dtype-mismatch", fix, "converted")}, rescued->trial};
}

}  // namespace dpcheck::experiments
