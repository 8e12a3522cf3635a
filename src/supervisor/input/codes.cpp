#include "supervisor/input/codes.h"

#include <fnmatch.h>

#include <algorithm>

#include "protocol/request.h"
#include "protocol/spelling.h"

namespace dpcheck {

const std::vector<std::string>& finding_codes() {
  static const std::vector<std::string> codes{"index-out-of-shard",
                                              "wrong-split-axis",
                                              "unsplit-input",
                                              "shared-input-split",
                                              "packed-input",
                                              "misaligned-inputs",
                                              "fixed-batch-size",
                                              "small-shard",
                                              "shard-padded-length",
                                              "wrong-gather-axis",
                                              "ungatherable-output",
                                              "lengths-on-gpu",
                                              "tensor-left-on-cpu",
                                              "tensor-on-other-gpu",
                                              "wrapper-bypassed",
                                              "replica-parameters-empty",
                                              "replica-state-lost",
                                              "rows-interact",
                                              "loss-weighting",
                                              "unused-parameter",
                                              "ranks-out-of-sync",
                                              "collective-mismatch",
                                              "collective-without-gradient",
                                              "buffer-broadcast",
                                              "duplicate-data",
                                              "cudnn-restriction",
                                              "dtype-mismatch",
                                              "out-of-memory",
                                              "memory-growth",
                                              "fails-on-cpu",
                                              "faulty-device",
                                              "faulty-link",
                                              "faulty-host-memory",
                                              "stack-mismatch",
                                              "hang",
                                              "crash",
                                              "unexplained"};
  return codes;
}

void require_code(const std::string& entry) {
  const std::string code = entry.substr(0, entry.find(':'));
  if (std::ranges::count(finding_codes(), code) == 0)
    throw BadScenario("unknown code `" + code + "`" + suggest(code, finding_codes()));
}

bool accepts(const std::string& entry, const std::string& code, const std::string& module) {
  if (entry == code) return true;
  if (!entry.starts_with(code + ":")) return false;
  const std::string glob = entry.substr(code.size() + 1);
  // `encoder.*` covers the encoder's own code too.
  return fnmatch(glob.c_str(), module.c_str(), 0) == 0 || glob == module + ".*";
}

}  // namespace dpcheck
