// MPI is loaded only under its launcher, so that one build serves machines with any MPI or none. Its header is not
// used either: Open MPI and the MPICH family each keep their binary interface, and those are spelled out here.
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <filesystem>
#include <list>

#include "protocol/request.h"
#include "supervisor/workers/link.h"

namespace dpcheck {
namespace {

using Handle = uintptr_t;              // a pointer in Open MPI, and an int in MPICH
using Status = std::array<int, 8>;     // room for either's
constexpr int kSerializedThreads = 2;  // in both

class MpiLibrary {
 public:
  MpiLibrary() {
    const bool is_open_mpi = std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr;
    load(is_open_mpi ? std::vector{"libmpi.so.40"} : std::vector{"libmpi.so.12", "libmpich.so.12"});
    if (!is_open_mpi) return;
    world = reinterpret_cast<Handle>(symbol("ompi_mpi_comm_world"));
    byte = reinterpret_cast<Handle>(symbol("ompi_mpi_byte"));
    any_source = -1;
    source_in_status = 0;
  }

  // MPI ends the job by itself if a call fails.
  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...);
  }

  // MPICH's, unless the launcher is Open MPI's.
  Handle world = 0x44000000;
  Handle byte = 0x4c00010d;
  int any_source = -2;
  size_t source_in_status = 2;

 private:
  // The one beside the launcher comes first: conda's, or a module's, need not be on the search path.
  void load(const std::vector<const char*>& names) {
    std::error_code hidden;
    const std::filesystem::path launcher =
        std::filesystem::read_symlink(fmt::format("/proc/{}/exe", getppid()), hidden);
    std::vector<std::filesystem::path> folders{""};
    if (!hidden) folders.insert(folders.begin(), launcher.parent_path().parent_path() / "lib");
    for (const std::filesystem::path& folder : folders) {
      for (const char* name : names) {
        library_ = dlopen((folder / name).c_str(), RTLD_NOW | RTLD_GLOBAL);
        if (library_ != nullptr) return;
      }
    }
    throw CannotCheck(fmt::format(
        "an MPI launcher has started dpcheck, but {} cannot be loaded: put its folder on LD_LIBRARY_PATH, or leave "
        "mpirun out, and dpcheck starts its own ranks",
        names.front()));
  }

  void* symbol(const char* name) const {
    void* found = dlsym(library_, name);
    if (found == nullptr) throw CannotCheck(dlerror());
    return found;
  }

  void* library_ = nullptr;
};

class MpiLink final : public Link {
 public:
  MpiLink() {
    int provided = 0;
    mpi_.call("MPI_Init_thread", nullptr, nullptr, kSerializedThreads, &provided);
    int size = 0;
    mpi_.call("MPI_Comm_rank", mpi_.world, &rank_);
    mpi_.call("MPI_Comm_size", mpi_.world, &size);
    if (size == 1) throw CannotCheck("the MPI library that was found is not this launcher's: see LD_LIBRARY_PATH");
    constexpr int kLongestName = 256;
    std::array<char, kLongestName> own{};
    int length = 0;
    mpi_.call("MPI_Get_processor_name", own.data(), &length);
    std::vector<decltype(own)> names(size);
    mpi_.call("MPI_Allgather", own.data(), kLongestName, mpi_.byte, names.data(), kLongestName, mpi_.byte, mpi_.world);
    for (const auto& name : names) hosts_.emplace_back(name.data());
  }
  MpiLink(const MpiLink&) = delete;
  MpiLink& operator=(const MpiLink&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): an MPI that has started has these functions
  ~MpiLink() override {
    for (Sending& one : sending_) mpi_.call("MPI_Wait", &one.request, status_.data());
    mpi_.call("MPI_Finalize");
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return hosts_; }

  void send(Packet packet) override {
    if (packet.bytes.size() > INT_MAX)
      throw CannotCheck("a rank's outputs are over 2 GiB, which one MPI message cannot carry");
    Sending& one = sending_.emplace_back(Sending{std::move(packet.bytes)});
    mpi_.call("MPI_Isend", one.bytes.data(), static_cast<int>(one.bytes.size()), mpi_.byte, packet.peer, 0, mpi_.world,
              &one.request);
  }

  std::optional<Packet> try_receive() override {
    sending_.remove_if([&](Sending& one) {
      int done = 0;
      mpi_.call("MPI_Test", &one.request, &done, status_.data());
      return done != 0;
    });
    int arrived = 0;
    mpi_.call("MPI_Iprobe", mpi_.any_source, 0, mpi_.world, &arrived, status_.data());
    if (arrived == 0) return std::nullopt;
    int size = 0;
    mpi_.call("MPI_Get_count", status_.data(), mpi_.byte, &size);
    Packet packet{status_.at(mpi_.source_in_status), std::string(size, '\0')};
    mpi_.call("MPI_Recv", packet.bytes.data(), size, mpi_.byte, packet.peer, 0, mpi_.world, status_.data());
    return packet;
  }

 private:
  struct Sending {
    std::string bytes;
    Handle request = 0;
  };

  MpiLibrary mpi_;
  alignas(size_t) Status status_{};
  int rank_ = 0;
  std::vector<std::string> hosts_;
  std::list<Sending> sending_;
};

}  // namespace

std::unique_ptr<Link> join_mpi() { return std::make_unique<MpiLink>(); }

}  // namespace dpcheck
