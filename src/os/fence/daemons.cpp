#include "os/fence/daemons.h"

#include <algorithm>
#include <array>
#include <regex>

#include "os/fence/server.h"
#include "os/shell_words.h"

namespace dpcheck {
namespace {

struct Daemon {
  std::string_view client;
  std::string_view verbs;  // between blanks: one of its arguments must be among them. Empty: any call counts
  std::string_view starter;
};

constexpr std::array kDaemons{
    Daemon{"srun", "", "Slurm"},
    Daemon{"sbatch", "", "Slurm"},
    Daemon{"salloc", "", "Slurm"},
    Daemon{"qsub", "", "the batch system"},
    Daemon{"bsub", "", "LSF"},
    Daemon{"ssh", "", "the SSH server"},
    Daemon{"pdsh", "", "the SSH server"},
    Daemon{"systemd-run", "", "systemd"},
    Daemon{"ray", " submit exec ", "Ray"},
    Daemon{"docker", " run exec start up ", "the Docker engine"},
    Daemon{"podman", " run exec start up ", "Podman"},
    Daemon{"kubectl", " run exec apply create ", "Kubernetes"},
};

std::string program_of(const std::string& word) { return std::filesystem::path(word).filename(); }

bool begins_training(const std::string& word) {
  static const std::regex start(R"((python[\d.]*|torchrun|accelerate|deepspeed|mpirun)( .*)?|[^-= ][^= ]*\.py)");
  return word.size() < 1000 && std::regex_match(word.find(' ') == std::string::npos ? program_of(word) : word, start);
}

// Where the line names no Python, the training is in a file that the daemon runs.
std::string command_that_works(std::vector<std::string> words) {
  words.front() = program_of(words.front());
  const auto training = std::find_if(words.begin() + 1, words.end(), begins_training);
  if (training == words.end()) return "put `dpcheck exec` before the training command that it starts";
  if (training->find(' ') != std::string::npos) {
    training->insert(0, "dpcheck exec ");
  } else {
    words.insert(training, {"dpcheck", "exec"});
  }
  std::string line = "run this in its place:";
  for (const std::string& word : words) line += " " + shell_quoted(word);
  return line;
}

// What scp, sftp, rsync and git ask of ssh.
bool only_copies(const std::vector<std::string>& words) {
  static const std::regex copy(
      R"((scp( -\w+)* -[tf] .*|sftp|--server|rsync --server .*|git-(upload|receive)-pack\b.*))");
  return std::ranges::any_of(
      words, [](const std::string& word) { return word.size() < 1000 && std::regex_match(word, copy); });
}

bool names_allowed_host(const std::vector<std::string>& words, const FenceLayout& layout) {
  return std::ranges::any_of(layout.servers, [&](const std::string& server) {
    const std::string host = parse_server(server).host;
    return host == kAnyServer ||
           std::ranges::any_of(words, [&](const std::string& word) { return word.substr(word.find('@') + 1) == host; });
  });
}

}  // namespace

std::optional<RefusedSend> refuse_daemon(const std::vector<std::string>& words, const FenceLayout& layout) {
  const auto* daemon = std::ranges::find(kDaemons, program_of(words.front()), &Daemon::client);
  if (daemon == kDaemons.end() || (layout.opens_network() && layout.opens_all_files())) return std::nullopt;
  const auto is_verb = [&](const std::string& word) {
    return daemon->verbs.find(" " + word + " ") != std::string::npos;
  };
  if (!daemon->verbs.empty() && std::ranges::none_of(words, is_verb)) return std::nullopt;
  const bool copies = daemon->client == "ssh" && only_copies(words);
  if (copies && names_allowed_host(words, layout)) return std::nullopt;
  return RefusedSend{"`" + std::string(daemon->client) + "`", "",
                     copies ? "--allow-network with its host would permit it"
                            : std::string(daemon->starter) +
                                  " would start its work where your files are not protected, so " +
                                  command_that_works(words),
                     monotonic_seconds()};
}

}  // namespace dpcheck
