#include "supervisor/workers/script_variables.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "os/installation.h"
#include "os/spawn.h"
#include "supervisor/workers/cluster.h"

namespace dpcheck {
namespace {

namespace fs = std::filesystem;

fs::path site_folder() { return engine_folder() / "python" / "dpcheck" / "_site"; }

// Played nodes take the host's cards in turn, unless they share them.
std::string visible_to(const Script& script, int node) {
  const char* visible = script.visible_gpus.empty() ? std::getenv("CUDA_VISIBLE_DEVICES") : script.visible_gpus.c_str();
  std::istringstream listed(visible != nullptr ? visible : "");
  const int first = script.devices == Devices::real && !script.own_node ? node * script.gpus : 0;
  std::vector<std::string> names(std::min(first + script.gpus, script.gpus_present));
  for (size_t i = 0; i < names.size(); ++i) {
    if (!std::getline(listed, names[i], ',')) names[i] = std::to_string(i);
  }
  return fmt::format("{}", fmt::join(names.begin() + std::min<ptrdiff_t>(first, std::ssize(names)), names.end(), ","));
}

std::vector<std::string> rank_variables(const Script& script, int node, int local_rank) {
  const int rank = node * script.processes + local_rank;
  const int world = script.nodes * script.processes;
  // Only a run that is checked can map its GPUs to fewer cards.
  const int local = script.has_engine() ? local_rank : device_index(script.devices, local_rank, script.gpus_present);
  std::map<std::string, int> numbers{{"RANK", rank},
                                     {"LOCAL_RANK", local},
                                     {"WORLD_SIZE", world},
                                     {"LOCAL_WORLD_SIZE", script.processes},
                                     {"GROUP_RANK", node}};
  std::vector<std::string> variables;
  if (script.launcher == Launcher::Kind::slurm) {
    numbers.insert({{"SLURM_PROCID", rank},
                    {"SLURM_LOCALID", local},
                    {"SLURM_NODEID", node},
                    {"SLURM_NTASKS", world},
                    {"SLURM_NPROCS", world},
                    {"SLURM_NTASKS_PER_NODE", script.processes},
                    {"SLURM_STEP_NUM_TASKS", world},
                    {"SLURM_NNODES", script.nodes},
                    {"SLURM_JOB_NUM_NODES", script.nodes},
                    {"SLURM_STEP_NUM_NODES", script.nodes}});
  } else {
    numbers.insert({{"GROUP_WORLD_SIZE", script.nodes},
                    {"ROLE_RANK", rank},
                    {"ROLE_WORLD_SIZE", world},
                    {"TORCHELASTIC_RESTART_COUNT", 0},
                    {"TORCHELASTIC_MAX_RESTARTS", 0}});
    variables = {"ROLE_NAME=default", "TORCHELASTIC_RUN_ID=none", "TORCHELASTIC_USE_AGENT_STORE=False"};
  }
  if (script.launcher == Launcher::Kind::mpi) {
    numbers.insert({{"OMPI_COMM_WORLD_RANK", rank},
                    {"OMPI_COMM_WORLD_SIZE", world},
                    {"OMPI_COMM_WORLD_LOCAL_RANK", local},
                    {"OMPI_COMM_WORLD_LOCAL_SIZE", script.processes},
                    {"OMPI_COMM_WORLD_NODE_RANK", local}});
  }
  for (const auto& [name, value] : numbers) variables.push_back(fmt::format("{}={}", name, value));
  std::ranges::copy_if(current_environment(), std::back_inserter(variables), [&](const std::string& variable) {
    return script.launcher == Launcher::Kind::slurm && variable.starts_with("SLURM_STEP");
  });
  return variables;
}

}  // namespace

std::vector<std::string> script_settings(const Script& script, const fs::path& journals) {
  std::vector<std::string> variables{"DPCHECK_ENGINE=" + engine_folder().string(),
                                     fmt::format("DPCHECK_SCRIPT={} {} {} {}", to_string(script.devices), script.gpus,
                                                 script.gpu_memory, journals.string())};
  if (script.has_engine()) variables.push_back("DPCHECK_CAPTURE=" + script.folder.string());
  if (!script.observer.empty()) variables.push_back("DPCHECK_OBSERVER=" + script.observer);
  if (!script.fork_server.empty())
    variables.insert(variables.end(), {"DPCHECK_FORK_SERVER=" + script.fork_server.string(), "PYTHONHASHSEED=0"});
  // Freed tensors leave holes in the heap, which triple each rank's memory. So large ones get huge pages of their own.
  if (!is_real(script.devices) && std::getenv("GLIBC_TUNABLES") == nullptr)
    variables.push_back(fmt::format(
        "GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold={}:glibc.malloc.trim_threshold={}", 2 << 20,
        64 << 20));
  return variables;
}

std::string python_start_line(const std::vector<std::string>& settings) {
  const auto literal = [](const std::string& text) {
    return fmt::format("os.fsdecode(bytes.fromhex('{:02x}'))",
                       fmt::join(std::vector<unsigned char>(text.begin(), text.end()), ""));
  };
  std::string line = "import os, runpy; ";
  for (const std::string& variable : settings)
    line += fmt::format("os.environ.setdefault(*{}.split('=', 1)); ", literal(variable));
  return line + fmt::format("runpy.run_path({})", literal(site_folder() / "await_torch.py"));
}

fs::path fork_server_of(const Script& script, int node) {
  return fmt::format("{}-{}", script.fork_server.string(), script.shares_folders ? 0 : node);
}

std::vector<std::string> node_variables(const Script& script, int node) {
  std::vector<std::string> variables{fmt::format("DPCHECK_NODE={}", node)};
  if (node > 0 && !script.shares_folders) variables.push_back(fmt::format("DPCHECK_OWN_FOLDERS={}", node));
  if (node > 0 && !script.own_node) variables.push_back(fmt::format("DPCHECK_HOST_MARK=-node{}", node));
  if (!script.fork_server.empty()) variables.push_back("DPCHECK_FORK_SERVER=" + fork_server_of(script, node).string());
  return variables;
}

std::vector<std::string> process_variables(const Script& script, int node, int local_rank,
                                           const std::vector<std::string>& settings) {
  std::vector<std::string> variables = node_variables(script, node);
  const auto add = [&](const std::vector<std::string>& more) {
    std::ranges::copy(more, std::back_inserter(variables));
  };
  add(settings);
  // Python imports `sitecustomize` in every process, so the script's own children get the same GPUs.
  const char* path = std::getenv("PYTHONPATH");
  const std::string site = site_folder();
  add({"PYTHONPATH=" + (path != nullptr && *path != '\0' ? site + ":" + path : site),
       fmt::format("DPCHECK_MEETING={}:{}", script.first_address, script.port)});
  if (is_real(script.devices) && script.gpus_present > 0) add({"CUDA_VISIBLE_DEVICES=" + visible_to(script, node)});
  const bool is_launched = script.processes > 0 || script.nodes > 1 || script.launcher != Launcher::Kind::none;
  if (is_launched) add({"MASTER_ADDR=" + script.first_address, fmt::format("MASTER_PORT={}", script.port)});
  if (script.processes > 0) add(rank_variables(script, node, local_rank));
  if (script.processes == 0 && script.nodes > 1) add({fmt::format("NODE_RANK={}", node)});
  add(is_launched ? child_environment() : current_environment());
  if (script.processes * script.nodes > 1 || (script.count_word && script.observer != "watch"))
    add({"OMP_NUM_THREADS=1"});
  return variables;
}

}  // namespace dpcheck
