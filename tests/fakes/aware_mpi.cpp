// Preloaded, it makes the host MPI take simulated GPU memory in the calls that the route `native`
// and a ping-pong use. Anywhere else such memory still faults, as it must in collectives, which may hang if
// the ranks' kinds of memory differ.
#include <cuda.h>
#include <dlfcn.h>
#include <mpi.h>

#include <cstdlib>

namespace {

// Like UCX, it needs a current context.
void* on_host(const void* buffer) {
  static const auto translate =
      reinterpret_cast<void* (*)(const void*)>(dlsym(RTLD_DEFAULT, "cuSimHostAddress"));
  static const auto current =
      reinterpret_cast<CUresult (*)(CUcontext*)>(dlsym(RTLD_DEFAULT, "cuCtxGetCurrent"));
  void* const translated = translate(buffer);
  CUcontext context = nullptr;
  if (translated != buffer && (current(&context) != CUDA_SUCCESS || context == nullptr)) std::abort();
  return translated;
}

}  // namespace

#define FERRY_NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))
#define FERRY_TRANSLATE(name, Buffer, Count)                                                \
  int name(Buffer buffer, Count count, MPI_Datatype type, int rank, int tag, MPI_Comm comm, \
           MPI_Request* request) {                                                          \
    static const auto next = FERRY_NEXT(name);                                              \
    return next(on_host(buffer), count, type, rank, tag, comm, request);                    \
  }

extern "C" {

int PMPIX_GPU_query_support(int, int* is_supported) {
  *is_supported = 1;
  return MPI_SUCCESS;
}

int PMPI_Send(const void* buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm) {
  static const auto next = FERRY_NEXT(PMPI_Send);
  return next(on_host(buffer), count, type, rank, tag, comm);
}

int PMPI_Recv(void* buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm,
              MPI_Status* status) {
  static const auto next = FERRY_NEXT(PMPI_Recv);
  return next(on_host(buffer), count, type, rank, tag, comm, status);
}

FERRY_TRANSLATE(PMPI_Isend, const void*, int)
FERRY_TRANSLATE(PMPI_Issend, const void*, int)
FERRY_TRANSLATE(PMPI_Irecv, void*, int)
#if MPI_VERSION >= 4
FERRY_TRANSLATE(PMPI_Isend_c, const void*, MPI_Count)
FERRY_TRANSLATE(PMPI_Issend_c, const void*, MPI_Count)
FERRY_TRANSLATE(PMPI_Irecv_c, void*, MPI_Count)
#endif
}
