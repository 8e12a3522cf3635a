#include "os/host.h"

#include <fstream>

#include "os/temporary_folder.h"
#include "support.h"

namespace dpcheck {
namespace {

int64_t memory_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }
  return usable_memory(root.path());
}

TEST(Host, TheJobsMemoryLimitMayLieAboveItsOwnGroup) {
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "0::/slurm/job_7/task_0\n"},
                         {"sys/fs/cgroup/slurm/job_7/memory.max", "4096\n"},
                         {"sys/fs/cgroup/slurm/job_7/task_0/memory.max", "max\n"}}),
            4096);
}

TEST(Host, TheOlderKindOfControlGroupCountsToo) {
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job_7\n"},
                         {"sys/fs/cgroup/memory/job_7/memory.limit_in_bytes", "8192\n"}}),
            8192);
}

}  // namespace
}  // namespace dpcheck
