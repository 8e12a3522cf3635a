// A model that fails where its reference should be computed.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "supervisor/diagnose/experiment.h"
#include "supervisor/judge/wording.h"

namespace dpcheck::experiments {

std::optional<Diagnosis> fails_on_cpu(const FailedTrial& given) {
  if (!given.raised() || given.against != Against::nothing) return std::nullopt;
  // The reference may be on a virtual GPU, which has rules that the CPU has not.
  Trial on_cpu = given.trial;
  on_cpu.devices = Devices::cpu;
  if (!given.runner().description().has_wrap && !given.judge.run_kept(on_cpu).failure) return std::nullopt;
  const Failure failure = given.failure();
  Finding finding{.code = "fails-on-cpu",
                  .message = "it fails on the CPU as well: " + first_line(failure.message),
                  .where = failure.where,
                  .fix =
                      "this has nothing to do with several GPUs, although a GPU may report it far less clearly; fix "
                      "this error first",
                  .traceback = failure.traceback};
  for (const Event& event : given.watch(given.trial).events(Event::Kind::bad_index)) {
    finding.subject = event.subject;
    finding.evidence.push_back(fmt::format("{} {}", quoted_or(event.subject, "the index"), event.detail));
  }
  return Diagnosis{{finding}};
}

}  // namespace dpcheck::experiments
