// Which reductions the GPU can compute. Safe in any thread.
#pragma once
#include <optional>

#include "datatype/host_mpi.hpp"
#include "gpu/kernels/reduce_job.hpp"

namespace ferry::datatype {

// Nothing for a user's operation, for `long double`, and for pairs that MPI does not define.
std::optional<gpu::Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op);

// The type for Number::float16 or Number::bfloat16, made on first use. To the host MPI it is two bytes.
MPI_Datatype half_type(gpu::Number number);
void free_half_types();
// Takes any handle, even a bad one.
std::optional<gpu::Number> half_number(MPI_Datatype type);

}  // namespace ferry::datatype
