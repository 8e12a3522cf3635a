#include "cluster/link.h"

#include <cstdlib>

namespace dpcheck {
namespace {

int size_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : 0;
}

}  // namespace

std::unique_ptr<Link> join_launcher() {
  if (size_in("OMPI_COMM_WORLD_SIZE") > 1 || size_in("PMI_SIZE") > 1) return join_mpi();
  return nullptr;
}

}  // namespace dpcheck
