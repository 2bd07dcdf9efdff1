// Stands in for libnccl.so.2 on the simulator, for a team that is all of MPI_COMM_WORLD. The stream
// does each collective with the host MPI, in a host function. Like NCCL, it connects each algorithm in the
// first call that uses it: "tree" below 1 MiB, and else "ring". Every rank needs the same variables:
//   FAKE_NCCL_FAIL  a function or an algorithm that fails on rank 0, or "network" for all transfers
//   FAKE_NCCL_CARD  a communicator opens an RDMA card
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <functional>
#include <set>
#include <string_view>

struct NcclId {
  std::array<char, 128> bytes;
};

namespace {

struct Work {
  std::function<void(const char* in, char* out)> collective;
  char *in, *out;
};
struct Comm {
  MPI_Comm mpi = MPI_COMM_NULL, bootstrap = MPI_COMM_NULL;
  int ranks = 0, rank = 0, card = -1;
  std::deque<Work> works;  // a graph may run any of them again
  std::set<std::string_view> connected;
  bool has_lost_rank_0 = false;
  std::atomic<bool> is_broken{false}, is_aborted{false};
  std::atomic<bool> is_running{false};  // the host MPI's collective cannot be aborted, so errors wait for it
};
auto* const comms = new std::deque<Comm>;
constexpr int success = 0, system_error = 2, invalid_argument = 4;
constexpr char id_mark = 42;
thread_local bool in_group = false;
thread_local int group_result = success;

bool told_to_fail(std::string_view call) {
  const char* const named = std::getenv("FAKE_NCCL_FAIL");
  return named != nullptr && call == named;
}

// Rank 0 fails, the last rank notices nothing, and those between wait for rank 0.
int fail_unevenly(const Comm& comm) {
  while (comm.rank > 0 && comm.rank < comm.ranks - 1) pause();
  return comm.rank == 0 ? system_error : success;
}

int connect(Comm& comm, std::string_view algorithm) {
  if (!comm.connected.insert(algorithm).second) return success;
  while (comm.has_lost_rank_0) pause();
  const bool fails = told_to_fail(algorithm);
  comm.has_lost_rank_0 = fails;
  if (fails || told_to_fail("network")) comm.is_broken = true;
  PMPI_Barrier(comm.bootstrap);
  return fails ? fail_unevenly(comm) : success;
}

// A kernel whose peer is missing spins until it is aborted, and leaves wrong data.
void spin(const Comm& comm, char* out, std::size_t bytes) {
  while (!comm.is_aborted) usleep(1000);
  std::fill_n(out, bytes, id_mark);
}

MPI_Datatype type_numbered(int type) {
  const std::array types{MPI_INT8_T,   MPI_UINT8_T,       MPI_INT32_T, MPI_UINT32_T, MPI_INT64_T,
                         MPI_UINT64_T, MPI_DATATYPE_NULL, MPI_FLOAT,   MPI_DOUBLE};
  return types.at(static_cast<std::size_t>(type));
}

MPI_Op op_numbered(int op) {
  return std::array{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN}.at(static_cast<std::size_t>(op));
}

// Reads `given` elements, runs `collective(in, out)` on the host, and writes `taken` elements.
int through_host(void* handle, const void* send, std::size_t given, void* receive, std::size_t taken,
                 int type, cudaStream_t stream, const decltype(Work::collective)& collective) {
  int element = 0;
  PMPI_Type_size(type_numbered(type), &element);
  const auto size = static_cast<std::size_t>(element);
  Comm& comm = *static_cast<Comm*>(handle);
  const int connected = connect(comm, given * size < std::size_t{1} << 20U ? "tree" : "ring");
  if (in_group) {
    group_result = connected;
    return success;
  }
  if (connected != success) return connected;
  const auto kernel = [&comm, collective, bytes = taken * size](const char* in, char* out) {
    comm.is_broken ? spin(comm, out, bytes) : collective(in, out);
    comm.is_running = false;
  };
  comm.is_running = true;
  void* pinned = nullptr;
  if (cudaMallocHost(&pinned, (given + taken) * size) != cudaSuccess) return system_error;
  char* const in = static_cast<char*>(pinned);
  Work& work = comm.works.emplace_back(Work{kernel, in, in + given * size});
  const auto run = [](void* own) {
    const Work& same = *static_cast<Work*>(own);
    same.collective(same.in, same.out);
  };
  cudaMemcpyAsync(work.in, send, given * size, cudaMemcpyDefault, stream);
  const bool queued = cudaLaunchHostFunc(stream, run, &work) == cudaSuccess;
  if (taken > 0) cudaMemcpyAsync(receive, work.out, taken * size, cudaMemcpyDefault, stream);
  return queued ? success : system_error;
}

}  // namespace

extern "C" {

const char* ncclGetErrorString(int) { return "a pretended failure"; }

int ncclGetUniqueId(NcclId* id) {
  id->bytes.fill(id_mark);
  return success;
}

int ncclCommInitRank(void** handle, int ranks, NcclId id, int rank) {
  if (id.bytes.back() != id_mark) return invalid_argument;
  const bool fails = told_to_fail("ncclCommInitRank");
  Comm& comm = comms->emplace_back();
  comm.ranks = ranks;
  comm.rank = rank;
  if (std::getenv("FAKE_NCCL_CARD") != nullptr) comm.card = memfd_create("/dev/infiniband/uverbs0", 0);
  MPI_Group everyone = MPI_GROUP_NULL;
  PMPI_Comm_group(MPI_COMM_WORLD, &everyone);
  for (MPI_Comm* made : {&comm.mpi, &comm.bootstrap})
    PMPI_Comm_create_group(MPI_COMM_WORLD, everyone, 1, made);
  PMPI_Group_free(&everyone);
  PMPI_Barrier(comm.bootstrap);
  *handle = &comm;
  return fails ? fail_unevenly(comm) : success;
}

int ncclCommGetAsyncError(void* handle, int* trouble) {
  const Comm& comm = *static_cast<Comm*>(handle);
  const bool fails = comm.is_broken || (!comm.is_running && told_to_fail("ncclCommGetAsyncError"));
  *trouble = comm.rank == 0 && fails ? system_error : success;
  return success;
}

int ncclCommAbort(void* handle) {
  Comm& comm = *static_cast<Comm*>(handle);
  comm.is_aborted = true;
  if (comm.card >= 0) close(comm.card);
  return success;
}

int ncclGroupStart() {
  in_group = true;
  return success;
}

int ncclGroupSimulateEnd(const void* simulation) {
  in_group = false;
  const bool is_marked = static_cast<const unsigned*>(simulation)[2] == 0x74685283;
  return is_marked ? group_result : invalid_argument;
}

int ncclBroadcast(const void* send, void* receive, std::size_t count, int type, int root, void* handle,
                  cudaStream_t stream) {
  return through_host(handle, send, count, receive, count, type, stream, [=](const char* in, char* out) {
    std::copy_n(in, count, out);
    PMPI_Bcast(out, static_cast<int>(count), type_numbered(type), root, static_cast<Comm*>(handle)->mpi);
  });
}

int ncclAllGather(const void* send, void* receive, std::size_t count, int type, void* handle,
                  cudaStream_t stream) {
  const Comm* const comm = static_cast<Comm*>(handle);
  return through_host(handle, send, count, receive, count * static_cast<std::size_t>(comm->ranks), type,
                      stream, [=](const char* in, char* out) {
                        PMPI_Allgather(in, static_cast<int>(count), type_numbered(type), out,
                                       static_cast<int>(count), type_numbered(type), comm->mpi);
                      });
}

int ncclReduce(const void* send, void* receive, std::size_t count, int type, int op, int root, void* handle,
               cudaStream_t stream) {
  const Comm* const comm = static_cast<Comm*>(handle);
  return through_host(handle, send, count, receive, comm->rank == root ? count : 0, type, stream,
                      [=](const char* in, char* out) {
                        PMPI_Reduce(in, out, static_cast<int>(count), type_numbered(type), op_numbered(op),
                                    root, comm->mpi);
                      });
}

int ncclAllReduce(const void* send, void* receive, std::size_t count, int type, int op, void* handle,
                  cudaStream_t stream) {
  return through_host(handle, send, count, receive, count, type, stream, [=](const char* in, char* out) {
    PMPI_Allreduce(in, out, static_cast<int>(count), type_numbered(type), op_numbered(op),
                   static_cast<Comm*>(handle)->mpi);
  });
}

int ncclReduceScatter(const void* send, void* receive, std::size_t count, int type, int op, void* handle,
                      cudaStream_t stream) {
  const Comm* const comm = static_cast<Comm*>(handle);
  return through_host(handle, send, count * static_cast<std::size_t>(comm->ranks), receive, count, type,
                      stream, [=](const char* in, char* out) {
                        PMPI_Reduce_scatter_block(in, out, static_cast<int>(count), type_numbered(type),
                                                  op_numbered(op), comm->mpi);
                      });
}
}
