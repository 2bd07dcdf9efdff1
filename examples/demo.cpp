// Scatters a GPU array, passes each part to the next rank, gathers the parts and checks them.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <cstdio>
#include <numeric>
#include <vector>

namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int* gpu_array(std::size_t count) {
  void* array = nullptr;
  check(cudaMalloc(&array, count * sizeof(int)));
  return static_cast<int*>(array);
}

// Returns, on rank 0, whether every value ended up where it should.
bool rotate(int count, int rank, int ranks) {
  const auto part = static_cast<std::size_t>(count);
  std::vector<int> values(part * static_cast<std::size_t>(ranks));
  std::iota(values.begin(), values.end(), 0);
  int* whole = gpu_array(values.size());
  int* mine = gpu_array(part);
  int* passed = gpu_array(part);
  check(cudaMemcpy(whole, values.data(), values.size() * sizeof(int), cudaMemcpyHostToDevice));

  MPI_Scatter(whole, count, MPI_INT, mine, count, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Sendrecv(mine, count, MPI_INT, (rank + 1) % ranks, 0, passed, count, MPI_INT,
               (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Gather(passed, count, MPI_INT, whole, count, MPI_INT, 0, MPI_COMM_WORLD);

  check(cudaMemcpy(values.data(), whole, values.size() * sizeof(int), cudaMemcpyDeviceToHost));
  for (int* array : {whole, mine, passed}) check(cudaFree(array));
  for (std::size_t i = 0; rank == 0 && i < values.size(); ++i) {
    if (static_cast<std::size_t>(values[(i + part) % values.size()]) != i) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  int gpus = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));

  bool all_right = true;
  for (const int count : {2, 4 * 1024, 4 * 1024 * 1024}) {
    const bool right = rotate(count, rank, ranks);
    all_right = all_right && right;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
      std::fprintf(stderr, "Scatter, exchange and Gather of %d ints a rank: %s\n\n", count,
                   right ? "right" : "WRONG");
    MPI_Barrier(MPI_COMM_WORLD);
  }
  MPI_Finalize();
  return all_right ? 0 : 1;
}
