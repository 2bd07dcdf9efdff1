// The calls that make, extend, describe and free windows. `native` is the host MPI's own.
#pragma once
#include <functional>

#include "datatype/host_mpi.hpp"

namespace ferry::rma {

using Native = std::function<int()>;

struct Plan {
  MPI_Aint bytes, unit;
  MPI_Info info;
  MPI_Comm comm;
  MPI_Win* made;
};

int create(void* base, const Plan& plan, const Native& native);
int allocate(void* base_out, const Plan& plan, const Native& native);
int create_dynamic(const Plan& plan, const Native& native);
int free_window(MPI_Win* handle, const Native& native);

int attach(MPI_Win handle, void* base, MPI_Aint bytes, const Native& native);
int detach(MPI_Win handle, const void* base, const Native& native);
int get_attribute(MPI_Win handle, int key, void* value, const Native& native);

}  // namespace ferry::rma
