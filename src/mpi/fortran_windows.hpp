#pragma once
#include <vector>

#include "support/loaded_object.hpp"

namespace ferry::mpi {

// Fortran's MPI_Win_get_attr calls no PMPI name, and would describe the host MPI's empty window behind a
// window in GPU memory. This makes `caller` pass through Ferry. Throws if the system refuses.
void redirect_fortran_window_attributes(const LoadedObject& caller, const std::vector<LoadedObject>& objects);

}  // namespace ferry::mpi
