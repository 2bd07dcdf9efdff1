/* Two ranks scatter, exchange and gather GPU buffers, in a program that asks about CUDA as applications do. */
#include <assert.h>
#include <dlfcn.h>
#include <ferry/ferry.h>
#include <mpi-ext.h>
#include <stdio.h>

#if !defined(MPIX_CUDA_AWARE_SUPPORT) || !MPIX_CUDA_AWARE_SUPPORT
#error "this MPI takes no GPU buffers"
#endif

enum { count = 1 << 20 };
static int values[count];

/* The driver is bound at run time, so that this builds without a CUDA toolkit. */
static void* driver_call(const char* name) {
  void* const call = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  assert(call != NULL);
  return call;
}

static void* gpu_array(void) {
  void *context = NULL, *array = NULL;
  int failed = ((int (*)(unsigned))driver_call("cuInit"))(0);
  failed |= ((int (*)(void**, int))driver_call("cuDevicePrimaryCtxRetain"))(&context, 0);
  failed |= ((int (*)(void*))driver_call("cuCtxSetCurrent"))(context);
  failed |= ((int (*)(void**, size_t))driver_call("cuMemAlloc_v2"))(&array, sizeof values);
  assert(!failed);
  return array;
}

static void copy(void* to, const void* from) {
  const int failed = ((int (*)(void*, const void*, size_t))driver_call("cuMemcpy"))(to, from, sizeof values);
  assert(!failed);
}

int main(void) {
  int rank = 0, right = MPIX_Query_cuda_support();
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int peer = 1 - rank;
  void *const whole = gpu_array(), *const out = gpu_array(), *const in = gpu_array();
  const int half = count / 2;
  for (int i = 0; i < count; ++i) values[i] = rank == 0 ? i : -1;
  copy(whole, values);
  MPI_Scatter(whole, half, MPI_INT, out, half, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Sendrecv(out, half, MPI_INT, peer, 0, in, half, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  right &= ferry_counter("received.ipc") == 1;
  MPI_Gather(in, half, MPI_INT, whole, half, MPI_INT, 0, MPI_COMM_WORLD);
  copy(values, whole);
  for (int i = 0; i < count; ++i) right &= values[i] == (rank == 0 ? (i + half) % count : -1);
  right &= MPIX_Wait_enqueue(&(MPI_Request){MPI_REQUEST_NULL}, MPI_STATUS_IGNORE) == MPI_SUCCESS;
  puts(right ? "right" : "WRONG");
  MPI_Finalize();
  return !right;
}
