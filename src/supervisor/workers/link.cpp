#include "supervisor/workers/link.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "os/installation.h"
#include "os/spawn.h"
#include "protocol/request.h"
#include "supervisor/workers/heartbeat.h"
#include "supervisor/workers/interrupt.h"
#include "supervisor/workers/socket_link.h"

namespace dpcheck {
namespace {

// Shorter than any trial's deadline, so that a cut link is never taken for the model's hang.
constexpr std::chrono::seconds kLongestSilence{20};

std::string text_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

int size_in(const char* variable) { return static_cast<int>(std::strtol(text_in(variable).c_str(), nullptr, 10)); }

// Only torch speaks the protocol of torchrun's store.
std::string pin_to_store(const std::string& notice) {
  const Finished met = run_program(python_command("dpcheck._meet"), {"DPCHECK_NOTICE=" + notice});
  if (interrupted()) throw Interrupted();
  const std::string mark = "notice: ";
  const size_t start = met.output.rfind(mark);
  if (!met.succeeded || start == std::string::npos) throw CannotCheck("torchrun's ranks could not meet: " + met.output);
  return met.output.substr(start + mark.size());
}

// Slurm has no store, but its nodes share the folder that a job starts in.
std::unique_ptr<Link> join_slurm(const Launcher& launcher) {
  namespace fs = std::filesystem;
  const fs::path path = (launcher.one_host ? fs::temp_directory_path() : fs::current_path()) /
                        fmt::format(".dpcheck-{}-{}-{}", getuid(), size_in("SLURM_JOB_ID"), size_in("SLURM_STEP_ID"));
  const auto pin = [&](const std::string& notice) {
    unlink(path.c_str());
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file.get() < 0) throw_system_error("writing " + path.string() + ", where srun's ranks meet");
    write_all(file, notice + "\n");
    return notice;
  };
  const auto look = [&](const std::string& /*nothing*/) {
    const auto deadline = std::chrono::steady_clock::now() + kTimeToMeet;
    for (; std::chrono::steady_clock::now() < deadline; std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (interrupted()) throw Interrupted();
      const Descriptor file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
      struct stat about{};
      // The file names the supervisor that this rank obeys, so only the same user may have written it.
      if (fstat(file.get(), &about) != 0 || about.st_uid != getuid()) continue;
      if (std::string notice = read_file(file); notice.ends_with('\n')) return notice;
    }
    throw CannotCheck("rank 0 has not written " + path.string() + "; start srun in a folder that all nodes share");
  };
  if (launcher.rank != 0) return join_sockets(launcher, look);
  const std::unique_ptr<const char, int (*)(const char*)> take_down(path.c_str(), &unlink);
  return join_sockets(launcher, pin);
}

}  // namespace

// The innermost launcher counts: mpirun and torchrun are often started by Slurm.
Launcher find_launcher() {
  using Kind = Launcher::Kind;
  if (!text_in("TORCHELASTIC_RUN_ID").empty()) {
    const int world = size_in("WORLD_SIZE");
    if (world < 2) return {};
    return {Kind::torchrun, size_in("RANK"), world, size_in("LOCAL_WORLD_SIZE") == world, text_in("MASTER_ADDR")};
  }
  if (const int world = size_in("OMPI_COMM_WORLD_SIZE"); world > 0) {
    if (world < 2) return {};
    return {Kind::mpi, size_in("OMPI_COMM_WORLD_RANK"), world, size_in("OMPI_COMM_WORLD_LOCAL_SIZE") == world};
  }
  // In the shell of `srun -n 4 --pty bash`, the variables are the shell's, and the other tasks have ended.
  if (!text_in("SLURM_PTY_PORT").empty() && size_in("SLURM_TASK_PID") != getpid()) return {};
  const int tasks = size_in("SLURM_STEP_NUM_TASKS");
  if (const int world = size_in("PMI_SIZE"); world > 1 && world != tasks)
    return {Kind::mpi, size_in("PMI_RANK"), world};
  if (tasks > 1) return {Kind::slurm, size_in("SLURM_PROCID"), tasks, size_in("SLURM_STEP_NUM_NODES") == 1};
  return {};
}

std::unique_ptr<Link> join_launcher() {
  const Launcher launcher = find_launcher();
  if (launcher.kind == Launcher::Kind::none) return nullptr;
  // Open MPI would listen on every interface, although ranks on one host talk through memory.
  if (launcher.kind == Launcher::Kind::mpi && launcher.one_host) {
    setenv("OMPI_MCA_pml", "ob1", 0);
    setenv("OMPI_MCA_btl", "self,vader", 0);
  }
  return with_heartbeat(launcher.kind == Launcher::Kind::mpi     ? join_mpi()
                        : launcher.kind == Launcher::Kind::slurm ? join_slurm(launcher)
                                                                 : join_sockets(launcher, pin_to_store),
                        kLongestSilence);
}

}  // namespace dpcheck
