#include "os/fence/python_start.h"

#include <algorithm>
#include <fstream>

namespace dpcheck {

bool is_site_folder(const std::string& path) {
  return path.ends_with("/site-packages") || path.ends_with("/dist-packages");
}

bool is_python_start(const std::string& path) {
  return path.ends_with(kPythonStartName) && is_site_folder(std::filesystem::path(path).parent_path());
}

// _script.py maps itself into memory, which a fork inherits and a new program does not.
std::string unwatched_torch(const std::string& path, pid_t thread) {
  if (!path.ends_with("/libtorch_python.so")) return "";
  const std::string process = "/proc/" + std::to_string(thread);
  std::ifstream maps(process + "/maps");
  bool has_torch_module = false;
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with("/dpcheck/_script.py")) return "";
    has_torch_module = has_torch_module || line.find("/torch/_C.") != std::string::npos;
  }
  if (!has_torch_module) return "";
  std::string command;
  std::getline(std::ifstream(process + "/cmdline"), command);
  std::ranges::replace(command, '\0', ' ');
  command.resize(std::min<size_t>(command.find_last_not_of(' ') + 1, 200));
  return "`" + command +
         "` imports torch in a Python that has skipped its `site` module, as with -S, so it cannot be checked";
}

}  // namespace dpcheck
