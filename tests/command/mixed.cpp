// A plain MPI program in which each rank uses a GPU if it has one. It exits with 0 if all data is right.
//   mixed                    a ring and a sum
//   mixed spawn COMMAND...   the same, with one more process that it spawns
//   mixed window             first makes a dynamic window, and then attaches GPU memory to it
//   mixed callback           then rank 0 receives in MPI_Finalize, from rank 1 which has not got there
//   mixed die                then lists Ferry's shared memory, and is killed
//   mixed stream, graph      then rank 1 is killed while rank 0's stream waits for it
//   mixed outlive            then rank 1 is killed, and rank 0 prints how its further calls end
//   mixed announce           the same, with short sends of rank 1's under way
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <mpi.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <thread>
#include <vector>

namespace {

class Ints {
 public:
  Ints(int count, int value) : on_host_(static_cast<std::size_t>(count), value) {
    if (cudaMalloc(&on_gpu_, bytes()) == cudaSuccess)
      cudaMemcpy(on_gpu_, on_host_.data(), bytes(), cudaMemcpyHostToDevice);
  }
  void* data() { return on_gpu_ != nullptr ? on_gpu_ : on_host_.data(); }
  bool all_are(int value) {
    if (on_gpu_ != nullptr) cudaMemcpy(on_host_.data(), on_gpu_, bytes(), cudaMemcpyDeviceToHost);
    return on_host_ == std::vector(on_host_.size(), value);
  }

 private:
  std::size_t bytes() const { return on_host_.size() * sizeof(int); }
  std::vector<int> on_host_;
  void* on_gpu_ = nullptr;
};

bool ring_and_sum_are_right(MPI_Comm comm, int count) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  const int previous = (rank + ranks - 1) % ranks;
  Ints out(count, rank + 1);
  Ints in(count, 0);
  MPI_Sendrecv(out.data(), count, MPI_INT, (rank + 1) % ranks, 0, in.data(), count, MPI_INT, previous, 0,
               comm, MPI_STATUS_IGNORE);
  const bool passed = in.all_are(previous + 1);
  MPI_Allreduce(out.data(), in.data(), count, MPI_INT, MPI_SUM, comm);
  return in.all_are(ranks * (ranks + 1) / 2) && passed;
}

// For two ranks.
bool early_window_takes_gpu_memory(MPI_Comm comm) {
  constexpr int count = 1000;
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &window);
  Ints out(count, rank + 1);
  Ints in(count, 0);
  MPI_Win_attach(window, in.data(), count * sizeof(int));
  MPI_Aint address = 0;
  MPI_Get_address(in.data(), &address);
  MPI_Sendrecv_replace(&address, 1, MPI_AINT, 1 - rank, 0, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, window);
  MPI_Put(out.data(), count, MPI_INT, 1 - rank, address, count, MPI_INT, window);
  MPI_Win_unlock(1 - rank, window);
  MPI_Barrier(comm);
  MPI_Win_detach(window, in.data());
  MPI_Win_free(&window);
  return in.all_are(2 - rank);
}

// Rank 1's second message follows only once the first has been received.
int receive_in_callback(MPI_Comm, int, void*, void*) {
  constexpr int count = 1 << 20;
  std::vector on_host(count, 0);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(on_host.data(), count, MPI_INT, 1, 1, MPI_COMM_WORLD, &request);
  MPI_Ssend(nullptr, 0, MPI_INT, 1, 2, MPI_COMM_WORLD);
  MPI_Recv(nullptr, 0, MPI_INT, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  if (on_host != std::vector(count, 7)) MPI_Abort(MPI_COMM_WORLD, 1);
  return MPI_SUCCESS;
}

void send_to_callback() {
  constexpr int count = 1 << 20;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) {
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, receive_in_callback, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
    return;
  }
  Ints data(count, 7);
  MPI_Recv(nullptr, 0, MPI_INT, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Send(data.data(), count, MPI_INT, 0, 1, MPI_COMM_WORLD);
  MPI_Send(nullptr, 0, MPI_INT, 0, 3, MPI_COMM_WORLD);
}

void list_shared_memory() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const std::string target = std::filesystem::read_symlink(entry);
    if (target.find("ferry-pool") != std::string::npos)
      std::printf("%o %s\n", static_cast<unsigned>(entry.status().permissions()), target.c_str());
  }
  std::fflush(stdout);
}

void print_outcome(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  std::printf("%s: %s\n", code == MPI_SUCCESS ? "succeeded" : "failed", text.data());
  std::fflush(stdout);
}

[[noreturn]] void outlive_rank_1(MPI_Comm comm) {
  constexpr int count = 1 << 20;
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  Ints data(count, 1);
  MPI_Barrier(comm);
  if (rank == 1) std::raise(SIGKILL);
  print_outcome(MPI_Send(data.data(), count, MPI_INT, 1, 0, comm));
  print_outcome(MPI_Recv(data.data(), count, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE));
  print_outcome(MPI_Allreduce(MPI_IN_PLACE, data.data(), count, MPI_INT, MPI_SUM, comm));
  std::_Exit(1);
}

// Rank 1 dies with its sends announced, and their data behind a stream that never gets there.
[[noreturn]] void outlive_announced_sends(MPI_Comm comm) {
  constexpr std::array counts{100, 5000};
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  Ints data(counts[0] + counts[1], 1);
  for (int round = 0; round < 4; ++round) {
    for (const int count : counts) ring_and_sum_are_right(comm, count);
  }
  std::array<MPI_Request, 2> requests{};
  if (rank == 1)
    cudaLaunchHostFunc(
        nullptr, [](void*) { std::this_thread::sleep_for(std::chrono::seconds(20)); }, nullptr);
  for (std::size_t i = 0; i < counts.size(); ++i) {
    int* const start = static_cast<int*>(data.data()) + i * counts[0];
    rank == 1 ? MPI_Isend(start, counts.at(i), MPI_INT, 0, 0, comm, &requests.at(i))
              : MPI_Irecv(start, counts.at(i), MPI_INT, 1, 0, comm, &requests.at(i));
  }
  if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  if (rank == 1) std::raise(SIGKILL);
  for (MPI_Request& request : requests) print_outcome(MPI_Wait(&request, MPI_STATUS_IGNORE));
  print_outcome(cudaDeviceSynchronize() == cudaSuccess ? MPI_SUCCESS : MPI_ERR_OTHER);
  std::_Exit(1);
}

// Rank 1 dies while rank 0's stream waits for it, in a graph's replay or not.
[[noreturn]] void outlive_on_stream(MPI_Comm comm, bool captures) {
  constexpr int count = 5000;
  const auto enqueue_on = reinterpret_cast<void* (*)(void*)>(dlsym(RTLD_DEFAULT, "ferry_enqueue_on"));
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  Ints data(count, 1);
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  enqueue_on(stream);
  const auto pass = [&] {
    return rank == 1 ? MPI_Send(data.data(), count, MPI_INT, 0, 0, comm)
                     : MPI_Recv(data.data(), count, MPI_INT, 1, 0, comm, MPI_STATUS_IGNORE);
  };
  for (int round = 0; round < 4; ++round) {
    pass();
    cudaStreamSynchronize(stream);
    MPI_Barrier(comm);
  }
  if (rank == 1)
    cudaLaunchHostFunc(
        stream, [](void*) { std::this_thread::sleep_for(std::chrono::seconds(20)); }, nullptr);
  if (captures) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  const int code = pass();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replayed = nullptr;
  if (captures && cudaStreamEndCapture(stream, &graph) == cudaSuccess)
    cudaGraphInstantiateWithFlags(&replayed, graph, 0);
  if (rank == 1) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  if (rank == 1) std::raise(SIGKILL);
  print_outcome(code);
  for (int round = 0; captures && round < 3; ++round) cudaGraphLaunch(replayed, stream);
  print_outcome(cudaStreamSynchronize(stream) == cudaSuccess ? MPI_SUCCESS : MPI_ERR_OTHER);
  int found = 0;
  print_outcome(MPI_Iprobe(0, 0, comm, &found, MPI_STATUS_IGNORE));
  std::_Exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  const std::string_view mode = argc > 1 ? argv[1] : "";
  MPI_Comm comm = MPI_COMM_WORLD;
  MPI_Comm other_job = MPI_COMM_NULL;
  MPI_Comm_get_parent(&other_job);
  if (mode == "spawn")
    MPI_Comm_spawn(argv[2], argv + 3, 1, MPI_INFO_NULL, 0, comm, &other_job, MPI_ERRCODES_IGNORE);
  if (other_job != MPI_COMM_NULL) MPI_Intercomm_merge(other_job, mode == "spawn" ? 0 : 1, &comm);
  if (mode == "window" && !early_window_takes_gpu_memory(comm)) MPI_Abort(comm, 1);
  for (const int count : {6, 24, 1 << 20}) {
    if (!ring_and_sum_are_right(comm, count)) MPI_Abort(comm, 1);
  }
  if (mode == "callback") send_to_callback();
  if (mode == "outlive") outlive_rank_1(comm);
  if (mode == "announce") outlive_announced_sends(comm);
  if (mode == "stream" || mode == "graph") outlive_on_stream(comm, mode == "graph");
  if (mode == "die") {
    list_shared_memory();
    MPI_Barrier(comm);
    std::raise(SIGKILL);
  }
  if (other_job != MPI_COMM_NULL) {
    MPI_Comm_free(&comm);
    MPI_Comm_disconnect(&other_job);
  }
  MPI_Finalize();
}
