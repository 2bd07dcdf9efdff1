// Each rank passes GPU memory to the next. It exits with 0 if the data is right.
#include <mpi.h>

#include "gpu_ints.hpp"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int previous = (rank + ranks - 1) % ranks;
  void* const in = test::gpu_ints(-1);
  MPI_Sendrecv(test::gpu_ints(rank), test::int_count, MPI_INT, (rank + 1) % ranks, 0, in, test::int_count,
               MPI_INT, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  const bool right = test::all_are(in, previous);
  MPI_Finalize();
  return right ? 0 : 1;
}
