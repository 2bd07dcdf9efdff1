// A job that is slow, hangs or ends early, in the way that its argument names.
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <string>
#include <thread>

namespace {

using namespace std::chrono_literals;

constexpr int bytes = 256 << 10;
int rank = 0, ranks = 0;
char* array = nullptr;

void exchange() {
  MPI_Sendrecv(array, bytes, MPI_BYTE, (rank + 1) % ranks, 0, array + bytes, bytes, MPI_BYTE,
               (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void exchange_by_requests() {
  std::array<MPI_Request, 2> requests{};
  MPI_Irecv(array + bytes, bytes, MPI_BYTE, (rank + ranks - 1) % ranks, 0, MPI_COMM_WORLD, requests.data());
  MPI_Isend(array, bytes, MPI_BYTE, (rank + 1) % ranks, 0, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
}

void sum(int count) { MPI_Allreduce(MPI_IN_PLACE, array, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD); }

void hold_default_stream(const std::chrono::milliseconds& time) {
  const cudaHostFn_t nap = [](void* length) {
    std::this_thread::sleep_for(*static_cast<std::chrono::milliseconds*>(length));
  };
  cudaLaunchHostFunc(nullptr, nap, const_cast<std::chrono::milliseconds*>(&time));
}

// Before each call rank 1 is late, on the host or on its stream.
void step_unevenly(bool on_stream) {
  static constexpr auto delay = 100ms;
  for (void (*call)() : {exchange, exchange_by_requests, +[] { sum(2); }, +[] { sum(bytes / 4); }}) {
    for (int step = 0; step < 2; ++step) {
      if (rank == 1) on_stream ? hold_default_stream(delay) : std::this_thread::sleep_for(delay);
      call();
    }
  }
}

// Rank 0 waits in each of these for a while.
void keep_waiting() {
  static constexpr auto delay = 900ms;
  const auto lag = [] {
    if (rank == 1) std::this_thread::sleep_for(delay);
  };
  int word = 0;
  lag();
  rank == 0 ? MPI_Recv(&word, 1, MPI_INT, 1, 41, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
            : MPI_Send(&word, 1, MPI_INT, 0, 41, MPI_COMM_WORLD);
  std::array<MPI_Request, 2> requests{};
  MPI_Irecv(&word, 1, MPI_INT, 1 - rank, 5, MPI_COMM_WORLD, requests.data());
  MPI_Send(&rank, 1, MPI_INT, 1 - rank, 5, MPI_COMM_WORLD);
  lag();
  rank == 0 ? MPI_Irecv(array, bytes, MPI_BYTE, 1, 42, MPI_COMM_WORLD, &requests[1])
            : MPI_Isend(array, bytes, MPI_BYTE, 0, 42, MPI_COMM_WORLD, &requests[1]);
  MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  if (rank == 0) hold_default_stream(delay);
  rank == 0 ? MPI_Send(array, bytes, MPI_BYTE, 1, 43, MPI_COMM_WORLD)
            : MPI_Recv(array, bytes, MPI_BYTE, 0, 43, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  lag();
  sum(bytes / 4);
}

// Rank 0 waits for a message that never comes.
void end_early(bool aborts) {
  exchange();
  if (rank == 0) MPI_Recv(array, 1, MPI_INT, 1, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (aborts) MPI_Abort(MPI_COMM_WORLD, 3);
  std::this_thread::sleep_for(300ms);
  MPI_Barrier(MPI_COMM_SELF);
  kill(getpid(), SIGTERM);
  std::this_thread::sleep_for(10s);
}

// A handler that is installed after Ferry's, and calls whichever function came before it.
bool survives_its_own_sigterm() {
  static volatile std::sig_atomic_t handled = 0;
  static void (*earlier)(int) = nullptr;
  earlier = std::signal(SIGTERM, [](int signal) {
    handled = 1;
    if (earlier != SIG_DFL && earlier != SIG_IGN) earlier(signal);
  });
  return std::raise(SIGTERM) == 0 && handled == 1;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::string way = argc > 1 ? argv[1] : "";
  if (way == "host") return MPI_Barrier(MPI_COMM_WORLD) + MPI_Finalize();
  if (cudaMalloc(reinterpret_cast<void**>(&array), std::size_t{2} * bytes) != cudaSuccess) return 1;
  exchange();
  if (way == "sleep" || way == "stream") step_unevenly(way == "stream");
  if (way == "wait") keep_waiting();
  if (way == "abort" || way == "term") end_early(way == "abort");
  if (way == "chain" && !survives_its_own_sigterm()) return 1;
  if (way == "chdir" && chdir("/") != 0) return 1;
  return MPI_Finalize();
}
