// loader LIBMPI [PLUGIN]...: links no MPI, and takes every name from that handle, as MPI.jl does.
// It sums GPU memory over the ranks, and then has each plug-in's `sum_ints` do so. It exits with 0 if all is
// right.
#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>

#include "gpu_ints.hpp"

#define FERRY_CALL(name) reinterpret_cast<decltype(&name)>(dlsym(mpi, #name))
#ifdef OPEN_MPI
#define FERRY_HANDLE(name, symbol) static_cast<decltype(name)>(dlsym(mpi, symbol))
#else
#define FERRY_HANDLE(name, symbol) name
#endif

namespace {

bool plugin_sums(const char* name, int ranks) {
  void* const plugin = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    std::puts(dlerror());
    return false;
  }
  void* const ints = test::gpu_ints(1);
  const int failures =
      reinterpret_cast<int (*)(void*, int)>(dlsym(plugin, "sum_ints"))(ints, test::int_count);
  dlclose(plugin);
  return failures == 0 && test::all_are(ints, ranks);
}

}  // namespace

int main(int argc, char** argv) {
  void* const mpi = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
  if (mpi == nullptr) return 2;
  MPI_Comm world = FERRY_HANDLE(MPI_COMM_WORLD, "ompi_mpi_comm_world");
  int ranks = 0;
  FERRY_CALL(MPI_Init)(nullptr, nullptr);
  FERRY_CALL(MPI_Comm_size)(world, &ranks);
  void* const sums = test::gpu_ints(0);
  const auto allreduce = FERRY_CALL(MPI_Allreduce);
  allreduce(test::gpu_ints(1), sums, test::int_count, FERRY_HANDLE(MPI_INT, "ompi_mpi_int"),
            FERRY_HANDLE(MPI_SUM, "ompi_mpi_op_sum"), world);
  bool right = test::all_are(sums, ranks);
  for (int index = 2; index < argc; ++index) right = plugin_sums(argv[index], ranks) && right;
  FERRY_CALL(MPI_Finalize)();
  return right ? 0 : 1;
}
