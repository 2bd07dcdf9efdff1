#pragma once
#include "compat/host_mpi.hpp"

namespace ferry::datatype {

// A type with the same signature as `type` that describes its packed form: no gaps, no padding.
OwnedType packed_type(MPI_Datatype type);
// The same with gaps, for a message whose receiver may need them; see `Analysis::needs_whole_elements`.
OwnedType spaced_type(MPI_Datatype type);

}  // namespace ferry::datatype
