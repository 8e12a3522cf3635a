#include "supervisor/hardware/versions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace dpcheck {

Check compare_versions(const Cluster& cluster, const std::map<int, std::vector<HardwareTest>>& stacks) {
  Check check{{.name = "same versions"}, cluster.host_of(0)};
  std::map<std::string, std::pair<int, std::string>> first_seen;
  std::vector<std::string> differences;
  for (const auto& [rank, tests] : stacks) {
    for (const HardwareTest& test : tests) {
      if (test.device >= 0) continue;  // cards may differ
      for (const auto& [name, version] : test.facts) {
        const auto& [first_rank, expected] = first_seen.try_emplace(name, rank, version).first->second;
        if (version == expected) continue;
        if (differences.empty()) check.host = cluster.host_of(rank);
        differences.push_back(fmt::format("{} is {} on {} (rank {}), and {} on {} (rank {})", name, version,
                                          cluster.host_of(rank), rank, expected, cluster.host_of(first_rank),
                                          first_rank));
      }
    }
  }
  if (differences.empty()) {
    check.test.detail = fmt::format("on all {} ranks", stacks.size());
  } else {
    check.test = {check.test.name, HardwareTest::Status::failed, fmt::format("{}", fmt::join(differences, "\n")),
                  HardwareTest::Fault::stack, "give every host the same driver and the same environment"};
  }
  return check;
}

}  // namespace dpcheck
