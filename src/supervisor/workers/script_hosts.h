// A script's ranks on the launcher's other hosts: see Note [Nodes].
//
// dpcheck's first process on each of them starts that node's ranks, inside a fence of its own. While they run, the
// hosts copy the ranks' boards to each other, and tell the first what their ranks are doing. Afterwards their journals,
// records and rows go to the first host, where a run looks as if it had been made there. No disk need be shared.
#pragma once

#include "supervisor/workers/cluster.h"
#include "supervisor/workers/mirror.h"
#include "supervisor/workers/script.h"
#include "supervisor/workers/script_processes.h"

namespace dpcheck {

// What a run needs on another host, besides its Script.
struct RunOnHosts {
  std::filesystem::path store;
  std::filesystem::path out;
  std::string name;
  Permissions allowed;
  bool is_first = false;     // it fills a new store
  bool keeps_files = false;  // of the run before
};

// The first host's end. Its methods throw CannotCheck, with the host's name, if one is lost.
class OtherHosts {
 public:
  explicit OtherHosts(Cluster& cluster);

  // Lets ranks reach each other's hosts, but no server that was there before.
  void open_to(Permissions& allowed) const;

  RunOnHosts next_run;
  // Starts their ranks. What is returned stands for those and for `own`.
  std::unique_ptr<ScriptProcesses> join(std::unique_ptr<ScriptProcesses> own, const Script& script, const Fence& fence);

 private:
  class Run;
  struct Host {
    std::string name;
    std::unique_ptr<WorkerProcess> process;
    FolderMirror store;

    std::string describe_loss(const std::exception& error) const;
  };

  std::vector<Host> hosts_;
  Permissions reach_;
};

// The other end, in a thread of its own.
std::unique_ptr<WorkerProcess> start_script_host();

// A message between the two. Its file has a name in the field "name".
struct HostMessage {
  nlohmann::json fields;
  Descriptor file;

  bool send(const Channel& channel) const;
  // Nothing if none comes in that time. Throws CannotCheck if the other end has gone.
  static std::optional<HostMessage> receive(const Channel& channel, int milliseconds);
  // `place` says which of a run's folders it belongs in.
  static HostMessage with_file(const std::string& place, const std::filesystem::path& file);
  static HostMessage about_this_host();
};

}  // namespace dpcheck
