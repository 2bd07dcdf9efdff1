// Preloaded, it makes the host MPI pass for another, or misbehave, as these variables say:
//   PRETEND_VERSION  the library's version text
//   PRETEND_OPAL     an Open MPI built with CUDA, whose opal_cuda_support has this value
//   PRETEND_CLAIM    MPIX_GPU_query_support says yes
//   PRETEND_INIT     MPI_Init, under Ferry, will "hang" or "crash"
//   PRETEND_SEND     a send, without Ferry, will "hang" or "crash"
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

bool under_ferry() { return dlsym(RTLD_DEFAULT, "ferry_counter") != nullptr; }

void misbehave(const char* variable) {
  const char* const how = std::getenv(variable);
  if (how == nullptr) return;
  if (std::strcmp(how, "crash") == 0) std::raise(SIGSEGV);
  for (;;) pause();
}

void set_flag(const char* name, bool value) { *static_cast<bool*>(dlsym(RTLD_DEFAULT, name)) = value; }

}  // namespace

#define FERRY_NEXT(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

extern "C" {

int PMPIX_GPU_query_support(int, int* is_supported) {
  *is_supported = std::getenv("PRETEND_CLAIM") != nullptr ? 1 : 0;
  return MPI_SUCCESS;
}

// As in MPICH 3.4.
int PMPIX_Query_cuda_support() { std::abort(); }

int MPI_Get_library_version(char* text, int* length) {
  const char* const version = std::getenv("PRETEND_VERSION");
  if (version == nullptr) return FERRY_NEXT(MPI_Get_library_version)(text, length);
  *length = std::snprintf(text, MPI_MAX_LIBRARY_VERSION_STRING, "%s", version);
  return MPI_SUCCESS;
}

int PMPI_Init_thread(int* count, char*** words, int wanted, int* given) {
  if (under_ferry()) misbehave("PRETEND_INIT");
  const int result = FERRY_NEXT(PMPI_Init_thread)(count, words, wanted, given);
  if (const char* const support = std::getenv("PRETEND_OPAL")) {
    set_flag("opal_built_with_cuda_support", true);
    set_flag("opal_cuda_support", support[0] == '1');
  }
  return result;
}

int PMPI_Init(int* count, char*** words) {
  int given = 0;
  return PMPI_Init_thread(count, words, MPI_THREAD_SINGLE, &given);
}

int PMPI_Isend(const void* buffer, int count, MPI_Datatype type, int rank, int tag, MPI_Comm comm,
               MPI_Request* request) {
  if (!under_ferry()) misbehave("PRETEND_SEND");
  return FERRY_NEXT(PMPI_Isend)(buffer, count, type, rank, tag, comm, request);
}
}
