// What a job's start costs each rank: MPI_Init, and then a first ring, sum and all-to-all of 64 KiB a peer.
// With the argument "gpu" the buffers are on the GPU.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <string>
#include <vector>

namespace {

// Pages that processes share count in equal parts.
double proportional_mebibytes() {
  std::ifstream rollup("/proc/self/smaps_rollup");
  for (std::string word; rollup >> word && word != "Pss:";) continue;
  double kibibytes = 0;
  rollup >> kibibytes;
  return kibibytes / 1024;
}

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

}  // namespace

int main(int argc, char** argv) {
  constexpr int count = 16 << 10;
  const auto start = std::chrono::steady_clock::now();
  MPI_Init(&argc, &argv);
  const std::chrono::duration<double> init = std::chrono::steady_clock::now() - start;
  const double init_processor = processor_seconds();
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Barrier(MPI_COMM_WORLD);
  const double init_memory = proportional_mebibytes();

  const std::size_t ints = std::size_t{count} * static_cast<std::size_t>(ranks);
  const bool on_gpu = argc > 1 && std::string(argv[1]) == "gpu";
  std::vector<int> on_host(on_gpu ? 0 : 2 * ints);
  void* memory = on_host.data();
  if (on_gpu && (cudaMalloc(&memory, 2 * ints * sizeof(int)) != cudaSuccess ||
                 cudaMemset(memory, 0, 2 * ints * sizeof(int)) != cudaSuccess ||
                 cudaDeviceSynchronize() != cudaSuccess))
    MPI_Abort(MPI_COMM_WORLD, 1);
  int* const out = static_cast<int*>(memory);
  MPI_Barrier(MPI_COMM_WORLD);
  const double with_buffers = proportional_mebibytes();
  MPI_Sendrecv(out, count, MPI_INT, (rank + 1) % ranks, 0, out + ints, count, MPI_INT,
               (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Allreduce(out, out + ints, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  const double after_step = proportional_mebibytes();
  MPI_Alltoall(out, count, MPI_INT, out + ints, count, MPI_INT, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);

  const std::array own{init.count(), init_processor, init_memory, after_step - with_buffers,
                       proportional_mebibytes() - after_step};
  std::array<double, own.size()> sums{};
  MPI_Reduce(own.data(), sums.data(), own.size(), MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0)
    std::printf(
        "%d ranks, each on average: MPI_Init %.3f s (%.3f s of CPU), then %.1f MiB; the ring and sum add "
        "%.1f, the all-to-all %.1f\n",
        ranks, sums[0] / ranks, sums[1] / ranks, sums[2] / ranks, sums[3] / ranks, sums[4] / ranks);
  return MPI_Finalize();
}
