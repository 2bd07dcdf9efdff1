// Preloaded, it makes the host MPI take simulated GPU memory in the calls that the route `native`
// and a ping-pong use. Anywhere else such memory still faults, as it must in collectives, which may hang if
// the ranks' kinds of memory differ.
#include <cuda.h>
#include <dlfcn.h>
#include <mpi.h>

#include <cstdlib>
#include <string_view>

extern "C" {
int fake_aware_blocking_calls = 0;   // its blocking sends and receives of GPU memory
void* fake_aware_refused = nullptr;  // a buffer with which every call fails
}

namespace {

// Like UCX, it needs a current context.
void* on_host(const void* buffer, std::string_view call) {
  static const auto translate =
      reinterpret_cast<void* (*)(const void*)>(dlsym(RTLD_DEFAULT, "cuSimHostAddress"));
  static const auto current =
      reinterpret_cast<CUresult (*)(CUcontext*)>(dlsym(RTLD_DEFAULT, "cuCtxGetCurrent"));
  void* const translated = translate(buffer);
  CUcontext context = nullptr;
  if (translated != buffer && (current(&context) != CUDA_SUCCESS || context == nullptr)) std::abort();
  if (translated != buffer && !call.starts_with("PMPI_I")) ++fake_aware_blocking_calls;
  return translated;
}

}  // namespace

// The last argument is the type of the call's output, if it has one.
#define FERRY_TRANSLATE(name, Buffer, Count, ...)                                           \
  int name(Buffer buffer, Count count, MPI_Datatype type, int rank, int tag,                \
           MPI_Comm comm __VA_OPT__(, __VA_ARGS__ output)) {                                \
    static const auto next = reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name));    \
    if (buffer != nullptr && buffer == fake_aware_refused) return MPI_ERR_INTERN;           \
    return next(on_host(buffer, #name), count, type, rank, tag, comm __VA_OPT__(, output)); \
  }
#define FERRY_TRANSLATE_ALL(suffix, Count)                               \
  FERRY_TRANSLATE(PMPI_Send##suffix, const void*, Count)                 \
  FERRY_TRANSLATE(PMPI_Ssend##suffix, const void*, Count)                \
  FERRY_TRANSLATE(PMPI_Recv##suffix, void*, Count, MPI_Status*)          \
  FERRY_TRANSLATE(PMPI_Isend##suffix, const void*, Count, MPI_Request*)  \
  FERRY_TRANSLATE(PMPI_Issend##suffix, const void*, Count, MPI_Request*) \
  FERRY_TRANSLATE(PMPI_Irecv##suffix, void*, Count, MPI_Request*)

extern "C" {

int PMPIX_GPU_query_support(int, int* is_supported) {
  *is_supported = 1;
  return MPI_SUCCESS;
}

FERRY_TRANSLATE_ALL(, int)
#if MPI_VERSION >= 4
FERRY_TRANSLATE_ALL(_c, MPI_Count)
#endif
}
