// A PMPI tool like any other: it counts some calls, and reports at the end.
#include <mpi.h>

#include <cstdio>

namespace {
int exchanges = 0;
}

extern "C" {

int MPI_Init(int* argc, char*** argv) { return PMPI_Init(argc, argv); }

int MPI_Sendrecv(const void* out, int out_count, MPI_Datatype out_type, int to, int out_tag, void* in,
                 int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
                 MPI_Status* status) {
  ++exchanges;
  return PMPI_Sendrecv(out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag, comm,
                       status);
}

int MPI_Finalize() {
  std::printf("the profiler saw %d exchanges\n", exchanges);
  return PMPI_Finalize();
}
}
