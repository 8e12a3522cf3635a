// A worker that died or stalled: seen, not inferred.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <regex>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {
namespace {

// Python's fault handler prints the stacks, innermost frame first.
Location place_in_dump(const std::string& dump) {
  static const std::regex frame(R"re(File "([^"\n]{1,1000})", line (\d{1,9}) in (\S{1,200}))re");
  for (std::sregex_iterator found(dump.begin(), dump.end(), frame), end; found != end; ++found) {
    const std::string file = (*found)[1];
    const bool is_library = file.starts_with('<') || file.find("/lib/python3") != std::string::npos ||
                            file.find("/dpcheck/_") != std::string::npos;
    if (!is_library) return {file, std::stoi((*found)[2]), (*found)[3]};
  }
  return {};
}

}  // namespace

std::optional<Diagnosis> lost_worker(const FailedTrial& given) {
  const bool hung = given.raised(Failure::Kind::hang);
  if (!hung && !given.raised(Failure::Kind::crash)) return std::nullopt;
  const Failure failure = given.failure();
  return Diagnosis{{{.code = hung ? "hang" : "crash",
                     .message = failure.message,
                     .where = place_in_dump(failure.traceback),
                     .fix = hung ? "find what it waits for; if it is only slow, raise --timeout"
                                 : "start from what the process printed last",
                     .replica = failure.replica,
                     .traceback = failure.traceback}}};
}

}  // namespace dpcheck::experiments
