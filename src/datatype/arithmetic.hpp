// Which reductions Ferry can compute without the host MPI. Safe in any thread.
#pragma once
#include <optional>

#include "datatype/analysis.hpp"
#include "gpu/context.hpp"

namespace ferry::datatype {

// Of those that a reduction takes.
bool is_predefined_op(MPI_Op op);
Numeric numeric_of(MPI_Datatype type);
// Nothing for a user's operation, and for pairs that MPI does not define.
std::optional<gpu::Arithmetic> host_arithmetic_of(MPI_Datatype type, MPI_Op op);
// The same for a kernel, which also knows no `long double`.
std::optional<gpu::Arithmetic> arithmetic_of(MPI_Datatype type, MPI_Op op);

// The host MPI's error code for that pair, which it is asked for with an empty reduction. `alone` holds this
// process only, returns its errors, and is not used by another thread meanwhile.
int try_operation(MPI_Op op, MPI_Datatype type, MPI_Comm alone);

// Starts a kernel for result = left op right, on elements that are `extent` apart. It needs the lock.
struct Operands {
  Address left, right, result;
  std::size_t count;
};
void combine_on_gpu(gpu::Context& context, const gpu::Arithmetic& arithmetic, std::int64_t extent,
                    const Operands& operands, gpu::Completion& completion);
// The same in host memory, for any type but the 16-bit floats.
void combine_on_host(const gpu::Arithmetic& arithmetic, const Operands& operands);

// The type for Number::float16 or Number::bfloat16, made on first use. To the host MPI it is two bytes.
MPI_Datatype half_type(gpu::Number number);
void free_half_types();
// Takes any handle, even a bad one.
std::optional<gpu::Number> half_number(MPI_Datatype type);

}  // namespace ferry::datatype
