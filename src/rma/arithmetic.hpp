// The operation of an accumulate, in a form that another process understands.
#pragma once
#include <cstdint>

#include "datatype/elements.hpp"

namespace ferry::rma {

// Throws unless MPI_Accumulate takes the operation on that element.
void check_operation(MPI_Op op, MPI_Datatype element);

std::uint32_t code_of_op(MPI_Op op);
// Throws for a code that `code_of_op` would not give.
MPI_Op op_with_code(std::uint32_t code);

}  // namespace ferry::rma
