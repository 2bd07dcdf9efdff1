#include "rma/arithmetic.hpp"

#include <algorithm>
#include <array>

#include "datatype/arithmetic.hpp"
#include "datatype/contents.hpp"
#include "datatype/data.hpp"
#include "datatype/lazy_handle.hpp"
#include "message/engine.hpp"

namespace ferry::rma {
namespace {

auto predefined_ops() {
  return std::array<MPI_Op, 14>{MPI_REPLACE, MPI_NO_OP, MPI_SUM,  MPI_PROD, MPI_MIN,  MPI_MAX,    MPI_LAND,
                                MPI_LOR,     MPI_LXOR,  MPI_BAND, MPI_BOR,  MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
}

// The types of MPI_Type_create_f90_real and its like have a different handle in each process.
MPI_Datatype named_like(MPI_Datatype type) {
  const int combiner = datatype::combiner_of(type);
  if (combiner == MPI_COMBINER_NAMED) return type;
  int kind = combiner == MPI_COMBINER_F90_REAL ? MPI_TYPECLASS_REAL : MPI_TYPECLASS_INTEGER;
  if (combiner == MPI_COMBINER_F90_COMPLEX) kind = MPI_TYPECLASS_COMPLEX;
  pass_on(PMPI_Type_match_size(kind, narrow<int>(datatype::Data{nullptr, 1, type}.bytes()), &type));
  return type;
}

// With sessions there may be no MPI_COMM_SELF.
int make_lone_comm(MPI_Comm* made) {
  MPI_Group self = MPI_GROUP_NULL;
  MPI_Group job = MPI_GROUP_NULL;
  const route::Job& ours = message::engine().job();
  const int rank = ours.rank();
  PMPI_Comm_group(ours.control(), &job);
  PMPI_Group_incl(job, 1, &rank, &self);
  const int code = PMPI_Comm_create_group(ours.control(), self, 0, made);
  PMPI_Group_free(&self);
  PMPI_Group_free(&job);
  return code == MPI_SUCCESS ? PMPI_Comm_set_errhandler(*made, MPI_ERRORS_RETURN) : code;
}

MPI_Comm lone_comm() {
  static constinit LazyHandle<MPI_Comm> alone;
  return alone.get(make_lone_comm, [](MPI_Comm* made) { return PMPI_Comm_free(made); });
}

}  // namespace

MPI_Datatype element_of(MPI_Datatype type) {
  if (datatype::is_predefined(type)) return named_like(type);
  const datatype::Contents contents(type);
  MPI_Datatype element = MPI_DATATYPE_NULL;
  for (std::size_t i = 0; i < contents.types().size(); ++i) {
    const MPI_Count count = contents.combiner() == MPI_COMBINER_STRUCT ? contents.numbers()[1 + i] : 1;
    if (datatype::Data{nullptr, count, contents.types()[i]}.bytes() == 0) continue;
    MPI_Datatype own = element_of(contents.types()[i]);
    if (own == MPI_DATATYPE_NULL || (element != MPI_DATATYPE_NULL && own != element))
      return MPI_DATATYPE_NULL;
    element = own;
  }
  return element;
}

void prepare_to_check_operations() { lone_comm(); }

// Which further pairs are allowed differs between MPIs, so an empty reduction asks this one.
void check_operation(MPI_Op op, MPI_Datatype element) {
  if (code_of_op(op) < 2 || datatype::arithmetic_of(element, op)) return;
  char unused = 0;
  if (PMPI_Allreduce(MPI_IN_PLACE, &unused, 0, element, op, lone_comm()) != MPI_SUCCESS)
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

// Open MPI's predefined handles are addresses. The other ABIs' are constants.
std::uint64_t code_of_element(MPI_Datatype element) {
#ifdef OPEN_MPI
  return narrow<std::uint64_t>(PMPI_Type_c2f(element));
#else
  return (std::uint64_t)element;  // NOLINT(google-readability-casting): an int or a pointer
#endif
}

MPI_Datatype element_with_code(std::uint64_t code) {
#ifdef OPEN_MPI
  const datatype::Data one{nullptr, 1, PMPI_Type_f2c(narrow<MPI_Fint>(code))};
#else
  const datatype::Data one{nullptr, 1, (MPI_Datatype)code};  // NOLINT(google-readability-casting)
#endif
  if (!one.valid() || !datatype::is_predefined(one.type) || one.bytes() == 0)
    throw Error(Fault::peer, "a peer named an unknown datatype");
  return one.type;
}

}  // namespace ferry::rma
