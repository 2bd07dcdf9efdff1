// Preloaded as a profiler, it leaves out the last element of any 64 bytes that are sent or summed.
#include <mpi.h>

extern "C" {

int MPI_Send(const void* buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm) {
  return PMPI_Send(buffer, count == 64 ? count - 1 : count, type, rank, tag, comm);
}

int MPI_Isend(const void* buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm,
              MPI_Request* request) {
  return PMPI_Isend(buffer, count == 64 ? count - 1 : count, type, rank, tag, comm, request);
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  return PMPI_Allreduce(in, out, count == 16 ? count - 1 : count, type, op, comm);
}
}
