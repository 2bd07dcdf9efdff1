// outsider STOP VERDICT: rank 0 of a job whose other ranks have Ferry. It posts what could match their
// start-up messages. Once the file STOP exists, it writes to VERDICT whether anything did, and aborts the
// job.
#include <mpi.h>
#include <unistd.h>

#include <cstdio>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  static char message[1 << 16];
  int sum = 0;
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Request requests[3];
  MPI_Irecv(message, sizeof message, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &requests[0]);
  MPI_Comm_idup(MPI_COMM_WORLD, &copy, &requests[1]);
  MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &requests[2]);
  int matched = 0;
  int index = 0;
  while (matched == 0 && access(argv[1], F_OK) != 0) {
    MPI_Testany(3, requests, &index, &matched, MPI_STATUS_IGNORE);
    usleep(1000);
  }
  if (std::FILE* const verdict = std::fopen(argv[2], "w")) {
    std::fputs(matched == 0 ? "nothing matched" : "a call matched", verdict);
    std::fclose(verdict);
  }
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
