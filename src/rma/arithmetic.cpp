#include "rma/arithmetic.hpp"

#include <algorithm>

#include "datatype/arithmetic.hpp"
#include "datatype/contents.hpp"
#include "datatype/data.hpp"
#include "runtime/engine.hpp"

namespace ferry::rma {
namespace {

auto predefined_ops() {
  return std::array<MPI_Op, 14>{MPI_REPLACE, MPI_NO_OP, MPI_SUM,  MPI_PROD, MPI_MIN,  MPI_MAX,    MPI_LAND,
                                MPI_LOR,     MPI_LXOR,  MPI_BAND, MPI_BOR,  MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
}

}  // namespace

// Which further pairs are allowed differs between MPIs, so an empty reduction asks this one.
void check_operation(MPI_Op op, MPI_Datatype element) {
  if (code_of_op(op) >= 2 && datatype::try_operation(op, element, engine().job.alone()) != MPI_SUCCESS)
    throw Error(Fault::op, "the operation does not take this datatype");
}

std::uint32_t code_of_op(MPI_Op op) {
  const auto ops = predefined_ops();
  const auto* const found = std::ranges::find(ops, op);
  if (found == ops.end()) throw Error(Fault::op, "one-sided calls take only predefined operations");
  return narrow<std::uint32_t>(found - ops.begin());
}

MPI_Op op_with_code(std::uint32_t code) {
  if (code >= predefined_ops().size()) throw Error(Fault::peer, "a peer named an unknown operation");
  return predefined_ops().at(code);
}

}  // namespace ferry::rma
