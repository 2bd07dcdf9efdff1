// The operation and the element of an accumulate, in a form that another process understands.
#pragma once
#include <cstdint>

#include "datatype/host_mpi.hpp"

namespace ferry::rma {

// The one predefined type that `type` is made of, or MPI_DATATYPE_NULL.
MPI_Datatype element_of(MPI_Datatype type);

// Makes a communicator, for which Open MPI waits until pending MPI_Comm_idup calls are over. So call
// it where the host MPI makes one anyway, and without the engine's lock.
void prepare_to_check_operations();
// Throws unless MPI_Accumulate takes the operation on that element.
void check_operation(MPI_Op op, MPI_Datatype element);

std::uint32_t code_of_op(MPI_Op op);
std::uint64_t code_of_element(MPI_Datatype element);
// Both throw for a code that the above would not give.
MPI_Op op_with_code(std::uint32_t code);
MPI_Datatype element_with_code(std::uint64_t code);

}  // namespace ferry::rma
