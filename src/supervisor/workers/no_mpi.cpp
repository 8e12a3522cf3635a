#include "protocol/request.h"
#include "supervisor/workers/link.h"

namespace dpcheck {

std::unique_ptr<Link> join_mpi() {
  throw CannotCheck(
      "this dpcheck was built without MPI, so it cannot run under mpirun: install libopenmpi-dev and "
      "build it again, or leave mpirun out, and dpcheck starts its own ranks");
}

}  // namespace dpcheck
