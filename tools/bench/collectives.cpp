// Times collectives, in microseconds on the slowest rank. It is a plain MPI program.
//   collectives-bench gpu     forms of a call that should cost the same, at 16 MiB a peer
//   collectives-bench host    host buffers; run it with and without Ferry
//   collectives-bench sizes   MPI_Allreduce, MPI_Bcast and MPI_Alltoall of GPU buffers, by size
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <functional>
#include <string_view>
#include <vector>

namespace {

constexpr int KiB = 1024, MiB = KiB * KiB, largest_block = 16 * MiB;
const MPI_Comm world = MPI_COMM_WORLD;
int rank = 0, ranks = 1;

double seconds_for(const std::function<void()>& work, int repeats) {
  MPI_Barrier(world);
  double seconds = -MPI_Wtime();
  for (int i = 0; i < repeats; ++i) work();
  seconds += MPI_Wtime();
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, world);
  return seconds / repeats;
}

// The median of nine samples of about 5 ms.
void report(const char* name, int bytes, const std::function<void()>& work) {
  work();
  const int repeats = std::clamp(static_cast<int>(0.005 / seconds_for(work, 3)), 1, 2000);
  std::array<double, 9> samples{};
  for (double& sample : samples) sample = seconds_for(work, repeats);
  std::ranges::sort(samples);
  if (rank == 0) std::printf("%-12s %9d %10.2f\n", name, bytes, samples[4] * 1e6);
}

void time_main_calls(void* in, void* out, int bytes) {
  report("Allreduce", bytes, [=] { MPI_Allreduce(in, out, bytes / 4, MPI_FLOAT, MPI_SUM, world); });
  report("Bcast", bytes, [=] { MPI_Bcast(out, bytes, MPI_BYTE, 0, world); });
  report("Alltoall", bytes, [=] { MPI_Alltoall(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, world); });
}

void time_other_forms(void* in, void* out, int bytes) {
  const std::vector<int> counts(static_cast<std::size_t>(ranks), bytes);
  const std::vector<MPI_Datatype> types(counts.size(), MPI_BYTE);
  std::vector<int> places(counts.size());
  for (std::size_t i = 1; i < places.size(); ++i) places[i] = places[i - 1] + bytes;
  report("Iallreduce", bytes, [=] {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(in, out, bytes / 4, MPI_FLOAT, MPI_SUM, world, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  });
  report("Alltoallv", bytes, [&] {
    MPI_Alltoallv(in, counts.data(), places.data(), MPI_BYTE, out, counts.data(), places.data(), MPI_BYTE,
                  world);
  });
  report("Alltoallw", bytes, [&] {
    MPI_Alltoallw(in, counts.data(), places.data(), types.data(), out, counts.data(), places.data(),
                  types.data(), world);
  });
  report("Allgather", bytes, [=] { MPI_Allgather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, world); });
  report("Gather", bytes, [=] { MPI_Gather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, 0, world); });
  report("Reduce", bytes, [=] { MPI_Reduce(in, out, bytes / 4, MPI_FLOAT, MPI_SUM, 0, world); });
}

void* zeros_on_gpu(std::size_t bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess || cudaMemset(memory, 0, bytes) != cudaSuccess) {
    std::fputs("collectives-bench: cannot allocate GPU memory\n", stderr);
    MPI_Abort(world, 1);
  }
  return memory;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc == 2 ? argv[1] : "";
  if (mode != "gpu" && mode != "host" && mode != "sizes") {
    std::fputs("usage: collectives-bench gpu|host|sizes\n", stderr);
    return 2;
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(world, &rank);
  MPI_Comm_size(world, &ranks);
  const std::size_t room = std::size_t{largest_block} * static_cast<std::size_t>(ranks);
  std::vector<char> on_host(mode == "host" ? 2 * room : 0);
  void* const in = mode == "host" ? on_host.data() : zeros_on_gpu(room);
  void* const out = mode == "host" ? on_host.data() + room : zeros_on_gpu(room);
  cudaFree(nullptr);  // with a live driver, Ferry has to ask about host pointers too
  const int first = mode == "gpu" ? largest_block : mode == "host" ? 64 * KiB : 16;
  for (int bytes = first; bytes <= largest_block; bytes *= mode == "host" ? 16 : 4) {
    time_main_calls(in, out, bytes);
    if (mode != "sizes") time_other_forms(in, out, bytes);
  }
  MPI_Finalize();
}
