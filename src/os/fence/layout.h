// Note [The fence]
// A seccomp filter stops every system call that names a file, in every process of a script. A tracer then points the
// call at the script's own copy, so that the script sees its changes and nothing else does. Landlock, where the kernel
// has it, refuses any write that gets past the tracer. None of the three needs root or a namespace.
//
// The same tracer keeps the script from other programs' servers: see Note [The fence around the network].
//
// The view's state is all on disk, so that several tracers (one for each rank) can share it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace dpcheck {

inline constexpr std::string_view kSharedMemory = "/dev/shm";
inline constexpr std::string_view kNodeMark = "@node";

struct FenceLayout {
  std::string scratch;               // small, fast, and with a path that is short enough for a socket
  std::string written;               // what is written to /a/b goes to WRITTEN/a/b
  std::vector<std::string> own;      // folders through which the script's processes report to dpcheck
  std::vector<std::string> open;     // files and folders that are really changed
  std::vector<std::string> servers;  // that are really reached
  std::vector<std::string> peers;    // addresses of the job's other hosts
  std::vector<std::string> closed;   // the servers that those had before the job
  std::string working_folder;

  // On a node after the first, what is written below /tmp and /dev/shm has this after its name: see Note [Nodes].
  std::string node_mark;

  // A file MARKS/a/b says that the original /a/b, and all below it, has been removed.
  std::string marks() const { return scratch + "/marks"; }
  // Stands in for `written` below /dev/shm, which must stay in memory.
  std::string written_in_memory() const { return scratch + "/memory"; }
  // Each line says why the script cannot go on.
  std::string refusals() const { return scratch + "/refusals"; }
  // See refusal.h and own_sockets.h.
  std::string refused_sends() const { return scratch + "/refused"; }
  std::string sockets() const { return scratch + "/sockets"; }
  // If it exists, every site-packages folder seems to hold it: see python_start.h.
  std::string python_start() const { return scratch + "/start.pth"; }

  bool is_ours(const std::string& path) const;
  bool opens_all_files() const;
  bool opens_network() const;

  // The length of the start of `path` that a node's mark follows. 0 where all nodes share it.
  size_t private_part(const std::string& path) const;

  void save() const;
  static FenceLayout load(const std::string& scratch);
};

// Whether `path` is `folder` or lies below it. Both are absolute and normal.
bool is_within(std::string_view path, std::string_view folder);

}  // namespace dpcheck
