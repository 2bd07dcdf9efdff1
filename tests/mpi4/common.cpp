#include "common.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <map>

#include "ferry/ferry.h"

namespace scenario {
namespace {

int failures = 0;

auto& scenarios() {
  static std::map<std::string, void (*)()> by_name;
  return by_name;
}

}  // namespace

void expect(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  ++failures;
  std::fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
}

Scenario::Scenario(const char* name, void (*run)()) { scenarios()[name] = run; }

std::vector<int> counting(int count, int first, int step) {
  std::vector<int> values(static_cast<std::size_t>(count));
  for (int& value : values) {
    value = first;
    first += step;
  }
  return values;
}

GpuInts::GpuInts(const std::vector<int>& values) : count_(values.size()) {
  EXPECT(cudaMalloc(&data_, count_ * sizeof(int)) == cudaSuccess);
  EXPECT(cudaMemcpy(data_, values.data(), count_ * sizeof(int), cudaMemcpyDefault) == cudaSuccess);
}

GpuInts::~GpuInts() { cudaFree(data_); }

std::vector<int> GpuInts::read() const {
  std::vector<int> values(count_);
  EXPECT(cudaMemcpy(values.data(), data_, count_ * sizeof(int), cudaMemcpyDefault) == cudaSuccess);
  return values;
}

Session::Session(const char* tag, MPI_Info info) {
  EXPECT(MPI_Session_init(info, MPI_ERRORS_RETURN, &handle) == MPI_SUCCESS);
  comm = new_comm(tag);
}

MPI_Comm Session::new_comm(const char* tag, MPI_Info info) const {
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  MPI_Group_from_session_pset(handle, "mpi://WORLD", &everyone);
  EXPECT(MPI_Comm_create_from_group(everyone, tag, info, MPI_ERRORS_RETURN, &made) == MPI_SUCCESS);
  MPI_Group_free(&everyone);
  MPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
  return made;
}

void Session::finalize() {
  MPI_Comm_free(&comm);
  EXPECT(MPI_Session_finalize(&handle) == MPI_SUCCESS);
}

int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

long long counter(const char* name) {
  return reinterpret_cast<decltype(&ferry_counter)>(dlsym(RTLD_DEFAULT, "ferry_counter"))(name);
}

std::string scratch_path(MPI_Comm comm) {
  int id = getpid();
  MPI_Bcast(&id, 1, MPI_INT, 0, comm);
  return "scenario-" + std::to_string(id) + ".tmp";
}

}  // namespace scenario

int main(int argc, char** argv) {
  const auto chosen = scenario::scenarios().find(argc == 2 ? argv[1] : "");
  EXPECT(chosen != scenario::scenarios().end());
#ifdef I_MPI_VERSION
  // By itself Intel MPI 2021 refuses MPI_Init after MPI_Session_init, and cannot start twice.
  for (const char* needs_that : {"sessions-before-init", "sessions-again", "memory-kinds"}) {
    if (scenario::failures == 0 && chosen->first == needs_that) return 77;
  }
#endif
  if (scenario::failures == 0) chosen->second();
  return scenario::failures == 0 ? 0 : 1;
}
