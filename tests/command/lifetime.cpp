// An unchanged MPI program, for the tests of the command. It reports what it finds, on rank 0.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <mpi.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

// Looked up by name, since not every MPI has both.
std::string support() {
  const auto cuda = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  const auto any = reinterpret_cast<int (*)(int, int*)>(dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support"));
  std::array<int, 2> answers{-1, -1};
  for (std::size_t kind = 0; any != nullptr && kind < 2; ++kind)
    any(static_cast<int>(kind), &answers.at(kind));
  return std::to_string(cuda == nullptr ? -1 : cuda()) + "," + std::to_string(answers[0]) + "," +
         std::to_string(answers[1]);
}

bool driver_initialised() {
  const auto count_devices = reinterpret_cast<decltype(&cuDeviceGetCount)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetCount"));
  int count = 0;
  return count_devices != nullptr && count_devices(&count) != CUDA_ERROR_NOT_INITIALIZED;
}

bool pass_round(int rank, int ranks, bool on_gpu) {
  constexpr int bytes = 4 << 20;
  std::string host(bytes, static_cast<char>('a' + rank));
  void* array = host.data();
  if (on_gpu && (cudaMalloc(&array, bytes) != cudaSuccess ||
                 cudaMemcpy(array, host.data(), bytes, cudaMemcpyDefault) != cudaSuccess))
    return false;
  const int previous = (rank + ranks - 1) % ranks;
  MPI_Sendrecv_replace(array, bytes, MPI_BYTE, (rank + 1) % ranks, 0, previous, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
  if (on_gpu) cudaMemcpy(host.data(), array, bytes, cudaMemcpyDefault);
  return host == std::string(bytes, static_cast<char>('a' + previous));
}

bool finalize_with_a_message_in_flight(int rank, int ranks) {
  std::string host(1 << 20, '?');
  const int bytes = static_cast<int>(host.size());
  void* array = nullptr;
  if (cudaMalloc(&array, host.size()) != cudaSuccess || cudaMemset(array, 'x', host.size()) != cudaSuccess)
    return false;
  std::array<MPI_Request, 2> requests{};
  MPI_Irecv(host.data(), bytes, MPI_BYTE, (rank + ranks - 1) % ranks, 1, MPI_COMM_WORLD, requests.data());
  MPI_Isend(array, bytes, MPI_BYTE, (rank + 1) % ranks, 1, MPI_COMM_WORLD, &requests[1]);
  for (MPI_Request& request : requests) MPI_Request_free(&request);
  MPI_Finalize();
  return host == std::string(host.size(), 'x');
}

}  // namespace

// With an argument, each rank hides all GPUs but that many apart from its predecessor's.
int main(int argc, char** argv) {
  const std::string before = support();
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  int level = -1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Query_thread(&level);
  const std::string after = support();
  bool right = pass_round(rank, ranks, false);
  const bool untouched = !driver_initialised();

  if (argc > 1) setenv("CUDA_VISIBLE_DEVICES", std::to_string(rank * std::stoi(argv[1])).c_str(), 1);
  int gpus = 0;
  cudaGetDeviceCount(&gpus);
  right = pass_round(rank, ranks, gpus > 0) && right;
  MPI_Barrier(MPI_COMM_WORLD);
  if (gpus > 0) cudaDeviceReset();
  if (gpus > 0) right = finalize_with_a_message_in_flight(rank, ranks) && right;
  if (gpus == 0) MPI_Finalize();
  if (rank == 0) {
    std::printf("before=%s after=%s single=%d untouched=%d gpus=%d\n", before.c_str(), after.c_str(),
                level == MPI_THREAD_SINGLE ? 1 : 0, untouched ? 1 : 0, gpus);
  }
  return right ? 0 : 1;
}
