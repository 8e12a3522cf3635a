// Every Python of a script must start dpcheck's hooks, whatever has become of PYTHONPATH, and under -I or -E too. All
// of them run the .pth files of their site-packages, so inside the fence each such folder seems to hold one more.
#pragma once

#include "os/fence/file_view.h"

namespace dpcheck {

inline constexpr const char* kPythonStartName = "zz-dpcheck-exec.pth";

bool is_site_folder(const std::string& path);
bool is_python_start(const std::string& path);

// For a file that `thread` opens: why it must not go on, or nothing.
std::string unwatched_torch(const std::string& path, pid_t thread);

}  // namespace dpcheck
