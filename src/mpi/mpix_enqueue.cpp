// MPICH's enqueue calls. Each is the ordinary call, enqueued on its communicator's stream.
#include <algorithm>

#include "datatype/data.hpp"
#include "ferry/ferry.h"
#include "gpu/context.hpp"
#include "gpu/platform.hpp"
#include "mpi/mpix_stream.hpp"
#include "p2p/completion.hpp"

namespace ferry::mpi {
namespace {

datatype::Data message_with(int peer, const datatype::Data& data) {
  return peer == MPI_PROC_NULL ? datatype::Data{} : data;
}

bool touches_host_memory(const datatype::Data& data) try {
  if (data.pointer == MPI_IN_PLACE || data.count == 0 || !data.valid()) return false;
  return !data.touches_gpu() || !data.locate().all_on_gpu();
} catch (const Error&) {
  return false;  // the call meets that failure again where it can tell its peers
}

// Other messages move meanwhile, since the stream may be waiting for one.
void await_gpu_stream(void* stream) {
  if (!gpu::driver_in_use()) return;
  const EnqueueOn ordinary(gpu::no_stream);
  const FollowStream following(stream);
  const bool is_implicit = gpu::is_default_stream(stream) || stream == gpu::per_thread_stream();
  gpu::ContextHandle* const owner = is_implicit
                                        ? gpu::device().current_context()
                                        : gpu::device().context_of(static_cast<gpu::StreamHandle*>(stream));
  const Lock lock;
  gpu::StreamDependency dependency;
  dependency.add(gpu::context_of({.kind = gpu::Kind::device, .ordinal = 0, .owner = owner}), true);
  drive([&] { return dependency.satisfied(); });
}

// Host buffers come after the stream's work too, so for those it first waits.
void* stream_for_buffers(MPI_Comm comm, std::initializer_list<datatype::Data> buffers) {
  const std::optional<void*> stream = gpu_stream_of(comm);
  if (!stream) throw Error(Fault::device, "the communicator has no GPU stream; see MPIX_Stream_comm_create");
  if (std::ranges::any_of(buffers, touches_host_memory)) await_gpu_stream(*stream);
  return *stream;
}

// A request that is the host MPI's own moves no GPU data, and so needs no stream.
void* stream_of_requests(p2p::Handles handles) {
  void* common = gpu::no_stream;
  for (const MPI_Request handle : handles) {
    const Request* const request = running_engine != nullptr ? engine().requests.find(handle) : nullptr;
    if (request == nullptr) continue;
    const std::optional<void*> stream = gpu_stream_of(request->comm.handle());
    if (!stream || (common != gpu::no_stream && *stream != common))
      throw Error(Fault::request, "the requests must all have been enqueued on one stream");
    common = *stream;
  }
  return common;
}

// The ordinary call raises its own errors, and the user's handler may throw from there.
int enqueued(const char* call, MPI_Comm comm, const auto& find_stream, const auto& ordinary) {
  void* stream = gpu::no_stream;
  const int code = stream_call(call, comm, [&] {
    stream = find_stream();
    return MPI_SUCCESS;
  });
  if (code != MPI_SUCCESS) return code;
  const EnqueueOn enqueueing(stream);
  return ordinary();
}

int enqueue_call(const char* call, MPI_Comm comm, std::initializer_list<datatype::Data> buffers,
                 const auto& ordinary) {
  const auto find_stream = [&] { return stream_for_buffers(comm, buffers); };
  return enqueued(call, comm, find_stream, ordinary);
}

int enqueue_wait(const char* call, int count, MPI_Request* requests, const auto& ordinary) {
  const auto find_stream = [&] { return stream_of_requests(p2p::handles(count, requests)); };
  return enqueued(call, MPI_COMM_NULL, find_stream, ordinary);
}

}  // namespace

// The calls that have a large-count form, whose names then end in `suffix`.
#define FERRY_ENQUEUE_CALLS(suffix, Count)                                                                 \
  FERRY_EXPORT int MPIX_Send_enqueue##suffix(const void* buffer, Count count, MPI_Datatype type, int to,   \
                                             int tag, MPI_Comm comm) {                                     \
    return enqueue_call(__func__, comm, {message_with(to, {buffer, count, type})},                         \
                        [&] { return MPI_Send##suffix(buffer, count, type, to, tag, comm); });             \
  }                                                                                                        \
  FERRY_EXPORT int MPIX_Recv_enqueue##suffix(void* buffer, Count count, MPI_Datatype type, int from,       \
                                             int tag, MPI_Comm comm, MPI_Status* status) {                 \
    return enqueue_call(__func__, comm, {message_with(from, {buffer, count, type})},                       \
                        [&] { return MPI_Recv##suffix(buffer, count, type, from, tag, comm, status); });   \
  }                                                                                                        \
  FERRY_EXPORT int MPIX_Isend_enqueue##suffix(const void* buffer, Count count, MPI_Datatype type, int to,  \
                                              int tag, MPI_Comm comm, MPI_Request* request) {              \
    return enqueue_call(__func__, comm, {message_with(to, {buffer, count, type})},                         \
                        [&] { return MPI_Isend##suffix(buffer, count, type, to, tag, comm, request); });   \
  }                                                                                                        \
  FERRY_EXPORT int MPIX_Irecv_enqueue##suffix(void* buffer, Count count, MPI_Datatype type, int from,      \
                                              int tag, MPI_Comm comm, MPI_Request* request) {              \
    return enqueue_call(__func__, comm, {message_with(from, {buffer, count, type})},                       \
                        [&] { return MPI_Irecv##suffix(buffer, count, type, from, tag, comm, request); }); \
  }                                                                                                        \
  FERRY_EXPORT int MPIX_Allreduce_enqueue##suffix(const void* input, void* output, Count count,            \
                                                  MPI_Datatype type, MPI_Op op, MPI_Comm comm) {           \
    return enqueue_call(__func__, comm, {{input, count, type}, {output, count, type}},                     \
                        [&] { return MPI_Allreduce##suffix(input, output, count, type, op, comm); });      \
  }

extern "C" {

FERRY_ENQUEUE_CALLS(, int)
FERRY_ENQUEUE_CALLS(_c, MPI_Count)

FERRY_EXPORT int MPIX_Wait_enqueue(MPI_Request* request, MPI_Status* status) {
  return enqueue_wait(__func__, 1, request, [&] { return MPI_Wait(request, status); });
}

FERRY_EXPORT int MPIX_Waitall_enqueue(int count, MPI_Request* requests, MPI_Status* statuses) {
  return enqueue_wait(__func__, count, requests, [&] { return MPI_Waitall(count, requests, statuses); });
}
}

}  // namespace ferry::mpi
