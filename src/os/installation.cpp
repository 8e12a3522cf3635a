#include "os/installation.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "protocol/request.h"

namespace dpcheck {

std::filesystem::path engine_folder() {
  if (const char* named = std::getenv("DPCHECK_ENGINE")) return named;
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "dpcheck";
}

std::string python_interpreter() {
  if (const char* named = std::getenv("DPCHECK_PYTHON")) return named;
  std::string built_for;
  if (!std::getline(std::ifstream(engine_folder() / "python.txt"), built_for)) {
    throw CannotCheck("no engine was found in " + engine_folder().string());
  }
  return built_for;
}

std::vector<std::string> python_command(const std::string& module) {
  return {python_interpreter(), engine_folder() / "python" / "dpcheck" / "_start.py", module};
}

std::vector<std::string> child_environment() {
  // The user's own settings of Open MPI stay.
  constexpr std::array kDropped{"OMPI_COMM_",
                                "OMPI_UNIVERSE_",
                                "OMPI_APP_",
                                "OMPI_NUM_",
                                "OMPI_FIRST_",
                                "OMPI_COMMAND=",
                                "OMPI_ARGV=",
                                "OMPI_FILE_",
                                "OMPI_WORLD_",
                                "OMPI_MCA_orte_",
                                "OMPI_MCA_ess",
                                "OMPI_MCA_pmix=",
                                "OMPI_MCA_initial_wdir=",
                                "OMPI_MCA_plm",
                                "PMIX_",
                                "PMI_",
                                "ORTE_",
                                "PRTE_",
                                "SLURM_PROCID=",
                                "SLURM_NTASKS=",
                                "SLURM_STEP",
                                "TORCHELASTIC_",
                                "RANK=",
                                "LOCAL_RANK=",
                                "WORLD_SIZE=",
                                "LOCAL_WORLD_SIZE=",
                                "MASTER_ADDR=",
                                "MASTER_PORT=",
                                "DPCHECK_ENGINE="};
  std::vector<std::string> variables{"DPCHECK_ENGINE=" + engine_folder().string()};
  for (char** next = environ; *next != nullptr; ++next) {
    const std::string variable = *next;
    if (std::ranges::none_of(kDropped, [&](const char* prefix) { return variable.starts_with(prefix); })) {
      variables.push_back(variable);
    }
  }
  return variables;
}

}  // namespace dpcheck
