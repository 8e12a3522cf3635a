// The fence around the processes that run a script's code: see Note [The fence].
#pragma once

#include <map>

#include "os/fence/layout.h"
#include "os/fence/refusal.h"
#include "os/temporary_folder.h"
#include "supervisor/workers/fence_files.h"
#include "supervisor/workers/file_changes.h"

namespace dpcheck {

// The start of a command line whose processes end with dpcheck, and may change any file.
std::vector<std::string> keeper_command();

// By a file's path, the file that holds its new content.
using PatchedFiles = std::map<std::string, std::string>;

// What a script may really change and reach.
struct Permissions {
  std::vector<std::string> files;
  std::vector<std::string> servers;
  bool reads_kept_files = false;  // of an earlier check, which it otherwise does not see
  // See FenceLayout.
  std::vector<std::string> peers;
  std::vector<std::string> closed;
};

class Fence {
 public:
  // What is written lies under `out` from the start, so that keeping it costs no copy.
  // Throws CannotCheck if the system allows no fence, unless everything is allowed.
  Fence(const std::filesystem::path& out, std::string name, const Permissions& allowed);

  bool keeps_all_files() const { return is_traced_ && layout_.open.empty(); }
  // The start of a command line that runs inside.
  std::vector<std::string> command() const;

  // The processes started from now on may really write in this folder of dpcheck's.
  void open(const std::filesystem::path& folder);

  // Hosts that share a disk must see each other's files. Returns whether this one has that folder of another's fence.
  bool share_files(const std::filesystem::path& written);
  const FenceLayout& layout() const { return layout_; }

  // Every Python that is started from now on first runs this line. An empty one ends that.
  void start_python_with(const std::string& line) const;

  // What processes inside read in place of the user's files, from the next reset on.
  PatchedFiles patched;

  // Forgets what was written and removed, while no process inside is at work.
  void reset() const;
  FenceFiles::Listing list_files() const { return FenceFiles::list(layout_); }
  // They must not outlive the fence.
  std::unique_ptr<FenceFiles> files_as(FenceFiles::Listing listing) const;
  // Why a process was refused something that it needs, or nothing.
  std::string refusal() const;
  // What processes could not send, since the last reset.
  std::vector<RefusedSend> refused_sends() const { return read_refusals(layout_.refused_sends()); }

  // By the path that a process has written since the last reset, the file that holds the content.
  std::map<std::string, std::string> written_files() const;

  // Moves what was written to its lasting place. With `fill_caches`, a cache's new files go to the cache itself,
  // unless they are newer than `pretence`, a file that marks where the script began to skip ahead.
  // Only a run that has gone well replaces an earlier check's files.
  FileChanges keep_changes(bool fill_caches, bool has_gone_well, const std::filesystem::path& pretence = {}) const;
  // Keeps nothing else.
  void fill_caches(const std::filesystem::path& pretence) const;

 private:
  std::filesystem::path out_;
  std::string name_;
  std::filesystem::path working_folder_ = std::filesystem::current_path();
  std::filesystem::file_time_type began_ = std::filesystem::file_time_type::clock::now();
  bool reads_kept_files_;
  bool is_traced_;
  bool had_out_;
  TemporaryFolder scratch_;
  TemporaryFolder staging_;
  FenceLayout layout_;
};

}  // namespace dpcheck
