// Uses whichever calls since MPI 3.1 the process has, on GPU memory, and names them. It is given MPI names
// that must be there exactly if their PMPI twins are. It exits with 0 if all is right.
#include <dlfcn.h>
#include <mpi.h>

#include <array>
#include <cstdio>
#include <string>

#include "gpu_ints.hpp"

// As mpi4py looks for a call. No mpi.h is asked, since it may be older or newer than the library.
[[gnu::weak]] int flush_buffer() asm("MPI_Buffer_flush");

namespace {

using test::int_count;

bool has(const std::string& name) { return dlsym(RTLD_DEFAULT, name.c_str()) != nullptr; }

template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...);
}

bool all_right = true;

void expect(bool right, const std::string& what) {
  std::printf("%s: %s\n", what.c_str(), right ? "right" : "WRONG");
  all_right = all_right && right;
}

// `work` moves the first array to the second.
template <class Work>
void try_call(const char* name, const Work& work) {
  if (!has(name)) return;
  void* const in = test::gpu_ints(-1);
  std::array requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  const int code = work(name, test::gpu_ints(7), in, requests.data());
  MPI_Waitall(requests.size(), requests.data(), MPI_STATUSES_IGNORE);
  expect(code == MPI_SUCCESS && test::all_are(in, 7), name);
  for (MPI_Request& each : requests) {
    if (each != MPI_REQUEST_NULL) MPI_Request_free(&each);
  }
}

void try_known_calls() {
  MPI_Comm comm = MPI_COMM_WORLD;
  const MPI_Count large = int_count;
  try_call("MPI_Isendrecv", [&](const char* name, void* out, void* in, MPI_Request* requests) {
    return call(name, out, int_count, MPI_INT, 0, 0, in, int_count, MPI_INT, 0, 0, comm, requests);
  });
  try_call("MPI_Allreduce_c", [&](const char* name, void* out, void* in, MPI_Request*) {
    return call(name, out, in, large, MPI_INT, MPI_SUM, comm);
  });
  for (const char* spelling : {"MPI_Allreduce_init", "MPIX_Allreduce_init"}) {
    try_call(spelling, [&](const char* name, void* out, void* in, MPI_Request* requests) {
      call(name, out, in, int_count, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, requests);
      return MPI_Start(requests);
    });
  }
  try_call("MPI_Psend_init", [&](const char* name, void* out, void* in, MPI_Request* requests) {
    call(name, out, 1, large, MPI_INT, 0, 0, comm, MPI_INFO_NULL, requests);
    call("MPI_Precv_init", in, 1, large, MPI_INT, 0, 0, comm, MPI_INFO_NULL, requests + 1);
    MPI_Startall(2, requests);
    return call("MPI_Pready", 0, requests[0]);
  });
  try_call("MPI_Request_get_status_all", [&](const char* name, void* out, void* in, MPI_Request* requests) {
    MPI_Irecv(in, int_count, MPI_INT, 0, 0, comm, requests);
    MPI_Isend(out, int_count, MPI_INT, 0, 0, comm, requests + 1);
    for (int done = 0; done == 0;) call(name, 2, requests, &done, MPI_STATUSES_IGNORE);
    return test::all_are(in, 7) ? MPI_SUCCESS : MPI_ERR_PENDING;
  });
}

// Ferry does not wrap MPICH's messages between multiplexed streams.
void try_unknown_call() {
  if (!has("PMPIX_Stream_isend")) return;
  MPI_Comm comm = MPI_COMM_NULL;
  int no_stream = 0;
  call("PMPIX_Stream_comm_create_multiplex", MPI_COMM_WORLD, 1, &no_stream, &comm);
  int out = 7;
  int in = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  int error_class = MPI_SUCCESS;
  MPI_Error_class(call("MPIX_Stream_isend", test::gpu_ints(7), 1, MPI_INT, 0, 0, comm, 0, 0, &request),
                  &error_class);
  expect(error_class == MPI_ERR_BUFFER, "an unknown call on GPU memory");
  call("MPIX_Stream_isend", &out, 1, MPI_INT, 0, 0, comm, 0, 0, &request);
  call("MPIX_Stream_recv", &in, 1, MPI_INT, 0, 0, comm, 0, 0, MPI_STATUS_IGNORE);
  expect(request != MPI_REQUEST_NULL && in == out, "an unknown call on host memory");
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Comm_free(&comm);
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    if (has(argv[i]) != has(std::string("P") + argv[i])) expect(false, argv[i]);
  }
  expect((flush_buffer != nullptr) == has("PMPI_Buffer_flush"), "a weak symbol");
  MPI_Init(nullptr, nullptr);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  try_known_calls();
  try_unknown_call();
  // Its name has "put" in it, but it only keeps the pointer.
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, nullptr);
  expect(call("MPI_Attr_put", MPI_COMM_WORLD, key, test::gpu_ints(0)) == MPI_SUCCESS, "an attribute");
  MPI_Finalize();
  return all_right ? 0 : 1;
}
