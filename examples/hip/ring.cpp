// A plain HIP and MPI program: each rank passes GPU memory of every kind to the next, and then all sum it.
//   hipcc ring.cpp $(mpicxx --showme:compile) $(mpicxx --showme:link) -o ring && mpiexec -n 2 ferry run
//   ./ring
#include <hip/hip_runtime_api.h>
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <vector>

namespace {

constexpr int count = 1 << 20;
constexpr std::size_t bytes = count * sizeof(int);

void must(hipError_t status) {
  if (status == hipSuccess) return;
  std::fprintf(stderr, "%s\n", hipGetErrorString(status));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

bool holds_only(const void* memory, int value) {
  std::vector<int> copy(count);
  must(hipMemcpy(copy.data(), memory, bytes, hipMemcpyDefault));
  return std::count(copy.begin(), copy.end(), value) == count;
}

bool pass_and_sum(void* memory, int rank, int ranks) {
  const std::vector<int> own(count, rank + 1);
  must(hipMemcpy(memory, own.data(), bytes, hipMemcpyDefault));
  const int previous = (rank + ranks - 1) % ranks;
  MPI_Sendrecv_replace(memory, count, MPI_INT, (rank + 1) % ranks, 0, previous, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  must(hipGetLastError());
  const bool has_arrived = holds_only(memory, previous + 1);
  MPI_Allreduce(MPI_IN_PLACE, memory, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return holds_only(memory, ranks * (ranks + 1) / 2) && has_arrived;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0, ranks = 0, devices = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  must(hipGetDeviceCount(&devices));
  must(hipSetDevice(rank % devices));

  void *device = nullptr, *managed = nullptr, *pinned = nullptr, *pooled = nullptr;
  must(hipMalloc(&device, bytes));
  must(hipMallocManaged(&managed, bytes, hipMemAttachGlobal));
  must(hipHostMalloc(&pinned, bytes, hipHostMallocDefault));
  must(hipMallocAsync(&pooled, bytes, nullptr));
  int wrong = 0;
  for (void* const memory : {device, managed, pinned, pooled})
    wrong += pass_and_sum(memory, rank, ranks) ? 0 : 1;
  std::printf("Rank %d: %d of 4 kinds of memory were wrong.\n", rank, wrong);
  MPI_Finalize();
  return wrong;
}
