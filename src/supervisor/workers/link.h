// Bytes between the supervisors of a launcher's ranks.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace dpcheck {

class Link {
 public:
  struct Packet {
    int peer = 0;
    std::string bytes;
  };

  virtual ~Link() = default;

  virtual int rank() const = 0;
  // One name for each rank.
  virtual const std::vector<std::string>& hosts() const = 0;

  // Neither waits. One thread at a time may use them.
  virtual void send(Packet packet) = 0;
  virtual std::optional<Packet> try_receive() = 0;
};

// What has started this process. A world of one counts as nothing.
struct Launcher {
  enum class Kind { none, mpi, torchrun, slurm };
  Kind kind = Kind::none;
  int rank = 0;
  int world = 1;
  bool one_host = false;
  std::string first_host;  // where the launcher names it
};
Launcher find_launcher();

// A rank may have to build dpcheck first.
inline constexpr std::chrono::minutes kTimeToMeet{15};

// Null without a launcher, and in a world of one.
std::unique_ptr<Link> join_launcher();

// Throws CannotCheck if the launcher's MPI library cannot be loaded.
std::unique_ptr<Link> join_mpi();

}  // namespace dpcheck
