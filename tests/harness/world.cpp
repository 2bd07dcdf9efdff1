#include "harness/world.hpp"

#include <cuda.h>

#include <algorithm>

namespace test {

bool same_node(int a, int b) {
  const auto per_node = static_cast<int>(ferry::settings().ranks_per_node);
  return per_node == 0 || a / per_node == b / per_node;
}

bool concurrent(int a, int b) {
  constexpr auto mps_enabled = static_cast<CUdevice_attribute>(133);
  int under_mps = 0;
  cuDeviceGetAttribute(&under_mps, mps_enabled, 0);
  return under_mps != 0 || std::min(gpu_of(a), gpu_of(b)) + gpus_in_use >= ranks;
}

bool on_any_rank(bool holds) {
  int any = holds ? 1 : 0;
  PMPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, world);
  return any != 0;
}

std::array<std::size_t, 3> one_size_per_route() {
  const ferry::Settings& settings = ferry::settings();
  return {24, settings.eager_limit + 8, settings.ipc_threshold_same_gpu + 8};
}

testing::AssertionResult same(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure() << actual.size() << " bytes on rank " << rank
                                     << " differ from the expected " << expected.size() << ", first at "
                                     << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

void ring(const Array& out, const Array& in) {
  MPI_Sendrecv(out.data(), out.size(), MPI_BYTE, next, 0, in.data(), in.size(), MPI_BYTE, previous, 0, world,
               MPI_STATUS_IGNORE);
}

int count_of(const MPI_Status& status, MPI_Datatype type) {
  int count = -1;
  MPI_Get_count(&status, type, &count);
  return count;
}

int class_of(int error) {
  int error_class = -1;
  MPI_Error_class(error, &error_class);
  return error_class;
}

RoutesTaken::RoutesTaken(std::string group) : group_(std::move(group)) {
  for (const char* route : {"self", "mailbox", "ipc", "shared", "staged", "eager", "pipeline", "native",
                            "nccl", "pairwise", "levels", "served", "stream"})
    before_[route] = ferry_counter((group_ + "." + route).c_str());
}

std::string RoutesTaken::names() const {
  std::string names;
  for (const auto& [route, before] : before_) {
    if (ferry_counter((group_ + "." + route).c_str()) != before) names += (names.empty() ? "" : "+") + route;
  }
  return names;
}

OwnContext::OwnContext() {
#if CUDA_VERSION >= 13000
  must(cuCtxCreate(&context_, nullptr, 0, gpu_of(rank)));
#else
  must(cuCtxCreate(&context_, 0, gpu_of(rank)));
#endif
}

OwnContext::~OwnContext() { must(cuCtxDestroy(context_)); }

Lenient::Lenient() {
  MPI_Comm_dup(world, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
}

Lenient::~Lenient() { MPI_Comm_free(&comm); }

Type vector_type(int count, int length, int stride, MPI_Datatype element) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(count, length, stride, element, &type);
  return Type(type);
}

}  // namespace test
