#include <mpi.h>

#include <array>
#include <climits>
#include <list>

#include "protocol/request.h"
#include "supervisor/workers/link.h"

namespace dpcheck {
namespace {

class MpiLink final : public Link {
 public:
  MpiLink() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    int size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == 1) throw CannotCheck("this launcher belongs to another MPI than the one that dpcheck was built with");
    using Name = std::array<char, MPI_MAX_PROCESSOR_NAME>;
    Name own{};
    int length = 0;
    MPI_Get_processor_name(own.data(), &length);
    std::vector<Name> names(size);
    MPI_Allgather(own.data(), sizeof own, MPI_CHAR, names.data(), sizeof own, MPI_CHAR, MPI_COMM_WORLD);
    for (const Name& name : names) hosts_.emplace_back(name.data());
  }
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;

  ~MpiLink() override {
    // NOLINTNEXTLINE(clang-analyzer-optin.mpi.MPI-Checker): send() began these
    for (Sending& one : sending_) MPI_Wait(&one.request, MPI_STATUS_IGNORE);
    MPI_Finalize();
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }

  void send(Packet packet) override {
    if (packet.bytes.size() > INT_MAX)
      throw CannotCheck("a rank's outputs are over 2 GiB, which one MPI message cannot carry");
    Sending& one = sending_.emplace_back(Sending{std::move(packet.bytes)});
    MPI_Isend(one.bytes.data(), static_cast<int>(one.bytes.size()), MPI_BYTE, packet.peer, 0, MPI_COMM_WORLD,
              &one.request);
  }

  std::optional<Packet> try_receive() override {
    sending_.remove_if([](Sending& one) {
      int done = 0;
      MPI_Test(&one.request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    });
    int arrived = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, &status);
    if (arrived == 0) return std::nullopt;
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    Packet packet{status.MPI_SOURCE, std::string(size, '\0')};
    MPI_Recv(packet.bytes.data(), size, MPI_BYTE, packet.peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return packet;
  }

 private:
  struct Sending {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::list<Sending> sending_;
};

}  // namespace

std::unique_ptr<Link> join_mpi() { return std::make_unique<MpiLink>(); }

}  // namespace dpcheck
