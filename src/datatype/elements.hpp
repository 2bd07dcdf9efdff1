// Datatypes by their predefined elements, at which a long message can be cut.
#pragma once
#include "compat/host_mpi.hpp"
#include "layout/layout.hpp"

namespace ferry::datatype {

// The one predefined type that `type` is made of, or MPI_DATATYPE_NULL.
MPI_Datatype element_of(MPI_Datatype type);

// A type for a packed range of a layout, in whole elements. An element must have no gap inside it.
OwnedType type_of_range(const layout::Layout& layout, std::size_t start, std::size_t bytes,
                        MPI_Datatype element);

}  // namespace ferry::datatype
