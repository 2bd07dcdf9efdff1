#pragma once
#include "compat/host_mpi.hpp"

namespace ferry::mpi {

// A session for a solitary job, since the user may end theirs in any order. Nothing here is
// collective.
class OwnSession : Immovable {
 public:
  OwnSession();
  ~OwnSession();

  // Holds this process only, and returns its errors.
  MPI_Comm alone() const { return alone_; }
  // The rank that this process would have in MPI_COMM_WORLD.
  int launch_rank() const;

 private:
  MPI_Session session_{};
  MPI_Comm alone_ = MPI_COMM_NULL;
};

// The first session fixes the host MPI's thread level, for a later MPI_Init too.
void ask_for_threads(MPI_Info info);

}  // namespace ferry::mpi
