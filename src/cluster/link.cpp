#include "cluster/link.h"

#include <cstdlib>

namespace dpcheck {
namespace {

int size_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : 0;
}

}  // namespace

Launcher find_launcher() {
  using Kind = Launcher::Kind;
  if (const int world = size_in("OMPI_COMM_WORLD_SIZE"); world > 1)
    return {Kind::mpi, size_in("OMPI_COMM_WORLD_RANK"), world};
  if (const int world = size_in("PMI_SIZE"); world > 1) return {Kind::mpi, size_in("PMI_RANK"), world};
  if (const int world = size_in("WORLD_SIZE"); world > 1 && std::getenv("TORCHELASTIC_RUN_ID") != nullptr)
    return {Kind::torchrun, size_in("RANK"), world};
  return {};
}

std::unique_ptr<Link> join_launcher() { return find_launcher().kind == Launcher::Kind::mpi ? join_mpi() : nullptr; }

}  // namespace dpcheck
