/* Ferry's public functions. A program needs none of them to pass GPU buffers to MPI. */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The value of one of this process's counters, or -1 for a name that is not one:
 *
 *   sent.ROUTE, received.ROUTE   messages that took self, mailbox, ipc, shared, pipeline, native, staged,
 *                                eager or stream
 *   collectives.ROUTE            collective calls with a GPU buffer on this rank that took self, ipc,
 *                                nccl, pairwise, levels, native, staged or stream
 *   one_sided.ROUTE              one-sided calls of this rank, with GPU memory at either end, that took
 *                                self, ipc, served or staged
 *   pinned_bytes, device_bytes   memory that Ferry's pools have taken
 *   kernel_launches              launches of Ferry's own kernels
 *
 * Any thread may call it at any time. */
long long ferry_counter(const char* name);

/* Datatypes for IEEE binary16 and for bfloat16, in host or GPU memory. Collective reductions take
 * them with MPI_SUM, MPI_PROD, MPI_MIN and MPI_MAX; they compute in float and round once. Both are
 * MPI_DATATYPE_NULL before MPI_Init and after MPI_Finalize. Do not free them. */
#define FERRY_FLOAT16 (ferry_float16())
#define FERRY_BFLOAT16 (ferry_bfloat16())
MPI_Datatype ferry_float16(void);
MPI_Datatype ferry_bfloat16(void);

/* From here on, the calling thread's MPI calls see GPU buffers after the work that `stream` holds at
 * each call, in place of the default stream's. It is a cudaStream_t or hipStream_t, which must exist
 * whenever such a call is made; NULL for the default stream; or FERRY_NO_STREAM to wait for nothing.
 * Returns what the thread followed before, which at first is what FERRY_STREAM says. Under
 * Python's `import ferry` it is at first a value that is no stream, and serves only to be passed back. */
void* ferry_follow_stream(void* stream);
#define FERRY_NO_STREAM ((void*)-1)

/* From here on, the calling thread's MPI calls move their GPU data on `stream`. A call, or its wait, returns
 * once it is matched, without waiting for the GPU. Later work on the stream sees what was received, and may
 * overwrite what was sent. The stream may be capturing a graph. It must exist until the calls' requests are
 * complete. FERRY_NO_STREAM, which a thread starts with, turns this off. Returns the value before. */
void* ferry_enqueue_on(void* stream);

#ifdef __cplusplus
}

namespace ferry {

/* Follows a stream, or FERRY_NO_STREAM, until the end of the scope. */
class FollowStream {
 public:
  explicit FollowStream(void* stream) : before_(ferry_follow_stream(stream)) {}
  FollowStream(const FollowStream&) = delete;
  FollowStream& operator=(const FollowStream&) = delete;
  ~FollowStream() { ferry_follow_stream(before_); }

 private:
  void* before_;
};

/* Enqueues on a stream until the end of the scope. */
class EnqueueOn {
 public:
  explicit EnqueueOn(void* stream) : before_(ferry_enqueue_on(stream)) {}
  EnqueueOn(const EnqueueOn&) = delete;
  EnqueueOn& operator=(const EnqueueOn&) = delete;
  ~EnqueueOn() { ferry_enqueue_on(before_); }

 private:
  void* before_;
};

}  // namespace ferry
#endif

#endif
