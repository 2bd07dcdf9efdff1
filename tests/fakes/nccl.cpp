// Stands in for libnccl.so.2 on the simulator, for a team that is all of MPI_COMM_WORLD. The stream
// does each collective with the host MPI, in a host function. FAKE_NCCL_FAIL names a call that fails on rank
// 0.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <functional>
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
  MPI_Comm mpi;
  int ranks, rank;
  std::deque<Work> works{};  // a graph may run any of them again
};
auto* const comms = new std::deque<Comm>;
constexpr int success = 0, system_error = 2, invalid_argument = 4;
constexpr char id_mark = 42;

bool told_to_fail(std::string_view call) {
  const char* const named = std::getenv("FAKE_NCCL_FAIL");
  return named != nullptr && call == named;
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
                 int type, cudaStream_t stream, decltype(Work::collective) collective) {
  int element = 0;
  PMPI_Type_size(type_numbered(type), &element);
  const auto size = static_cast<std::size_t>(element);
  void* pinned = nullptr;
  if (cudaMallocHost(&pinned, (given + taken) * size) != cudaSuccess) return system_error;
  char* const in = static_cast<char*>(pinned);
  Work& work =
      static_cast<Comm*>(handle)->works.emplace_back(Work{std::move(collective), in, in + given * size});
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
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  PMPI_Comm_group(MPI_COMM_WORLD, &everyone);
  PMPI_Comm_create_group(MPI_COMM_WORLD, everyone, 1, &made);
  PMPI_Group_free(&everyone);
  if (rank == 0 && told_to_fail("ncclCommInitRank")) return system_error;
  *handle = &comms->emplace_back(Comm{made, ranks, rank});
  return success;
}

int ncclCommGetAsyncError(void* handle, int* trouble) {
  *trouble =
      static_cast<Comm*>(handle)->rank == 0 && told_to_fail("ncclCommGetAsyncError") ? system_error : success;
  return success;
}

int ncclCommAbort(void*) { return success; }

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
