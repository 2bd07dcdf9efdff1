// mpi4py gives MPI an array whose type it does not know, such as bfloat16, as MPI_BYTE. MPI forbids
// arithmetic on that, but Open MPI does it byte by byte, which would be a wrong result without a word.
#pragma once
#include <initializer_list>

#include "compat/host_mpi.hpp"

namespace ferry::compat {

// For a reduction of MPI_BYTE that is not empty. Throws if it is arithmetic, and the buffers may be such
// arrays.
void refuse_arithmetic_on_disguised_arrays(MPI_Op op, std::initializer_list<const void*> buffers);

}  // namespace ferry::compat
