// A PMPI tool that imports no PMPI name, but finds each with dlsym.
#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>

#define FERRY_NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

namespace {

// As the library is loaded, which may be before Ferry's constructors.
const auto next_sendrecv = FERRY_NEXT(PMPI_Sendrecv);
int exchanges = 0;

}  // namespace

extern "C" {

int MPI_Init(int* argc, char*** argv) { return FERRY_NEXT(PMPI_Init)(argc, argv); }

int MPI_Sendrecv(const void* out, int out_count, MPI_Datatype out_type, int to, int out_tag, void* in,
                 int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
                 MPI_Status* status) {
  ++exchanges;
  return next_sendrecv(out, out_count, out_type, to, out_tag, in, in_count, in_type, from, in_tag, comm,
                       status);
}

int MPI_Finalize() {
  const bool misses_are_told = dlsym(RTLD_NEXT, "PMPI_No_such_call") == nullptr && dlerror() != nullptr;
  if (misses_are_told) std::printf("the profiler saw %d exchanges\n", exchanges);
  if (dlsym(RTLD_NEXT, "ferry_counter") != nullptr) std::puts("Ferry was loaded after it");
  return FERRY_NEXT(PMPI_Finalize)();
}
}
