#include "os/temporary_folder.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "os/spawn.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

// Without a line from its owner, the owner was killed, and its children need a moment to follow.
constexpr const char* kRemover = R"(read -r _ || sleep 1
rm -rf -- "$1" || { chmod -R u+rwx -- "$1"; rm -rf -- "$1"; }
shift
for folder; do rmdir -- "$folder"; done)";

}  // namespace

TemporaryFolder::TemporaryFolder(const std::filesystem::path& parent, std::vector<std::string> if_empty) {
  std::error_code shown_below;
  std::filesystem::create_directories(parent, shown_below);
  std::string name = parent / "dpcheck-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_system_error("making a folder in " + parent.string());
  path_ = std::filesystem::canonical(name);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_system_error("making a pipe");
  lifeline_ = Descriptor(ends[1]);
  const Descriptor nothing(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if_empty.insert(if_empty.begin(), {"/bin/sh", "-c", kRemover, "sh", path_});
  remover_ = spawn({if_empty,
                    {"PATH=/usr/bin:/bin:/run/current-system/sw/bin"},
                    {{STDIN_FILENO, Descriptor(ends[0])}, {STDOUT_FILENO, nothing}, {STDERR_FILENO, nothing}},
                    /*own_session=*/true});
}

TemporaryFolder::~TemporaryFolder() {
  std::ignore = write(lifeline_.get(), "\n", 1);
  TEMP_FAILURE_RETRY(waitpid(remover_, nullptr, 0));
}

}  // namespace dpcheck
