// The calls that make, extend, describe and free windows. `host_call` is the host MPI's own.
#pragma once
#include <functional>

#include "compat/host_mpi.hpp"

namespace ferry::rma {

using HostCall = std::function<int()>;

struct WindowArguments {
  MPI_Aint bytes, unit;
  MPI_Info info;
  MPI_Comm comm;
  MPI_Win* made;
};

int create(void* base, const WindowArguments& args, const HostCall& host_call);
int allocate(void* base_out, const WindowArguments& args, const HostCall& host_call);
int create_dynamic(const WindowArguments& args, const HostCall& host_call);
int free_window(MPI_Win* handle, const HostCall& host_call);

int attach(MPI_Win handle, void* base, MPI_Aint bytes, const HostCall& host_call);
int detach(MPI_Win handle, const void* base, const HostCall& host_call);
int get_attribute(MPI_Win handle, int key, void* value, const HostCall& host_call);

}  // namespace ferry::rma
