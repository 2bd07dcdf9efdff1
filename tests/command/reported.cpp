// Two ranks make calls whose report is known.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <chrono>
#include <thread>

int main(int argc, char** argv) {
  constexpr int large = 4 << 20;
  int rank = 0;
  void* array = nullptr;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (cudaMalloc(&array, large) != cudaSuccess) return 1;
  const auto pass = [&](void* buffer, int bytes) {
    rank == 0 ? MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD)
              : MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };
  int on_host = 0;
  pass(&on_host, sizeof on_host);
  for (int i = 0; i < 3; ++i) pass(array, 100);
  pass(array, large);
  MPI_Allreduce(MPI_IN_PLACE, array, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD);

  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(array, large, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  if (rank == 0) MPI_Accumulate(array, 2, MPI_INT, 1, 0, 2, MPI_INT, MPI_MAX, window);
  MPI_Win_fence(0, window);
  MPI_Win_free(&window);

  // The argument says which size of message waits for the default stream.
  const cudaHostFn_t nap = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(200)); };
  if (argc > 1 && rank == 0) cudaLaunchHostFunc(nullptr, nap, nullptr);
  if (argc > 1) pass(array, argv[1][0] == 'l' ? large : 100);
  return MPI_Finalize();
}
