#include "engine/parallel/process_group.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>

#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "engine/devices/devices.h"
#include "os/host.h"
#include "protocol/request.h"

namespace dpcheck {
namespace {

c10::intrusive_ptr<c10d::Backend> make_gloo(const StorePtr& store, const RankPlacement& placement) {
  auto options = c10d::ProcessGroupGloo::Options::create(kRankTimeout);
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  options->devices.push_back(interface != nullptr ? c10d::ProcessGroupGloo::createDeviceForInterface(interface)
                                                  : c10d::ProcessGroupGloo::createDefaultDevice());
  return c10::make_intrusive<c10d::ProcessGroupGloo>(store, placement.rank, placement.world, options);
}

c10::intrusive_ptr<c10d::Backend> make_nccl(const StorePtr& store, const RankPlacement& placement) {
  const auto factory = reinterpret_cast<NcclFactory>(dlsym(RTLD_DEFAULT, kNcclFactoryName));
  if (factory == nullptr) {
    throw CannotCheck(
        "C++ models need NCCL for ranks on real GPUs, and this build found no CUDA headers for it: "
        "install torch from PyPI, which brings them, and build again, or use --strategy dp");
  }
  c10::intrusive_ptr<c10d::Backend> backend;
  factory(store, placement.rank, placement.world, backend);
  return backend;
}

}  // namespace

int open_store(bool loopback) {
  // TCPStore itself would listen on every interface.
  const auto [listener, port] = bind_free_port(loopback);
  c10d::TCPStoreOptions options;
  options.port = port;
  options.isServer = true;
  options.waitWorkers = false;
  options.masterListenFd = fcntl(listener.get(), F_DUPFD_CLOEXEC, 0);
  static StorePtr server;
  server = c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
  return options.port;
}

StorePtr group_store(const RankPlacement& placement) {
  if (placement.world == 1) return c10::make_intrusive<c10d::HashStore>();
  // TCPStore would try again for ever, which looks like the model's hang.
  addrinfo* found = nullptr;
  if (getaddrinfo(placement.store_host.c_str(), nullptr, nullptr, &found) != 0)
    throw CannotCheck("rank 0's host " + placement.store_host + " is unknown here: set MASTER_ADDR to its address");
  freeaddrinfo(found);
  c10d::TCPStoreOptions options;
  options.port = placement.store_port;
  options.timeout = kRankTimeout;
  return c10::make_intrusive<c10d::PrefixStore>(std::to_string(placement.group),
                                                c10::make_intrusive<c10d::TCPStore>(placement.store_host, options));
}

GroupPtr make_group(const RankPlacement& placement, Devices devices) {
  using Type = c10d::ProcessGroup::BackendType;
  const StorePtr store = group_store(placement);
  const bool on_host = !is_real(devices) || has_virtual_gpus();
  const Type type = on_host ? Type::GLOO : Type::NCCL;
  auto group = c10::make_intrusive<c10d::ProcessGroup>(store, placement.rank, placement.world);
  group->setBackend(c10::kCUDA, type, on_host ? make_gloo(store, placement) : make_nccl(store, placement));
  group->setDefaultBackend(type);
  return group;
}

}  // namespace dpcheck
