#include "dpcheck/program.h"

#include "engine/cpp/cpp_adapter.h"
#include "engine/devices/devices.h"
#include "os/spawn.h"

namespace dpcheck {

ProgramCheck check_in_program(const Scenario& scenario, const std::string& name,
                              const std::vector<std::string>& restart, int ordinal,
                              const std::vector<std::string>& options) {
  if (const char* devices = std::getenv("DPCHECK_SERVE")) {
    const char* wanted = std::getenv("DPCHECK_ORDINAL");
    if (wanted == nullptr || wanted != std::to_string(ordinal)) return {true, ""};
    serve_cpp(devices, [&](const Source& /*source*/) { return make_cpp_adapter(scenario); });
  }
  const std::filesystem::path engine = engine_folder_of_worker();
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const char* named = std::getenv("DPCHECK");
  std::vector<std::string> command{named != nullptr ? named : engine / ".." / ".." / "bin" / "dpcheck", "run", program,
                                   "--name=" + name, "--program=" + program};
  for (const std::string& argument : restart) command.push_back("--program=" + argument);
  command.insert(command.end(), options.begin(), options.end());
  // A restarted test must not be sharded away, nor write over the first one's report.
  const Finished run =
      run_program(command, {"DPCHECK_ORDINAL=" + std::to_string(ordinal), "DPCHECK_ENGINE=" + engine.string(),
                            "GTEST_TOTAL_SHARDS=1", "GTEST_SHARD_INDEX=0", "GTEST_OUTPUT="});
  return {run.succeeded, run.output};
}

}  // namespace dpcheck
