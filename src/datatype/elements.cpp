#include "datatype/elements.hpp"

#include "datatype/contents.hpp"
#include "datatype/data.hpp"

namespace ferry::datatype {
namespace {

// The types of MPI_Type_create_f90_real and its like have a different handle in each process.
MPI_Datatype named_like(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  if (combiner == MPI_COMBINER_NAMED) return type;
  int kind = combiner == MPI_COMBINER_F90_REAL ? MPI_TYPECLASS_REAL : MPI_TYPECLASS_INTEGER;
  if (combiner == MPI_COMBINER_F90_COMPLEX) kind = MPI_TYPECLASS_COMPLEX;
  pass_on(PMPI_Type_match_size(kind, narrow<int>(Data{nullptr, 1, type}.bytes()), &type));
  return type;
}

}  // namespace

MPI_Datatype element_of(MPI_Datatype type) {
  if (is_predefined(type)) return named_like(type);
  const Contents contents(type);
  MPI_Datatype element = MPI_DATATYPE_NULL;
  for (std::size_t i = 0; i < contents.types().size(); ++i) {
    const MPI_Count count = contents.combiner() == MPI_COMBINER_STRUCT ? contents.numbers()[1 + i] : 1;
    if (Data{nullptr, count, contents.types()[i]}.bytes() == 0) continue;
    MPI_Datatype own = element_of(contents.types()[i]);
    if (own == MPI_DATATYPE_NULL || (element != MPI_DATATYPE_NULL && own != element))
      return MPI_DATATYPE_NULL;
    element = own;
  }
  return element;
}

OwnedType type_of_range(const layout::Layout& layout, std::size_t start, std::size_t bytes,
                        MPI_Datatype element) {
  const Analysis& one = analysis_of(element);
  const std::size_t size = one.layout.bytes();
  std::vector<int> lengths;
  std::vector<MPI_Aint> offsets;
  std::vector<MPI_Datatype> types;
  std::vector<OwnedType> made;
  const auto repeated = [&](std::size_t count, int length, std::int64_t step, MPI_Datatype type) {
    check_mpi(PMPI_Type_create_hvector(narrow<int>(count), length, step, type, &type));
    return made.emplace_back(type).get();
  };
  layout.walk(start, bytes, [&](const layout::Blocks& blocks) {
    int length = narrow<int>(blocks.width / size);
    MPI_Datatype type = element;
    if (!one.dense() && length > 1)
      type = repeated(narrow<std::size_t>(std::exchange(length, 1)), 1, narrow<std::int64_t>(size), type);
    if (blocks.count > 1) type = repeated(blocks.count, std::exchange(length, 1), blocks.step, type);
    lengths.push_back(length);
    offsets.push_back(blocks.offset);
    types.push_back(type);
  });
  MPI_Datatype range = MPI_DATATYPE_NULL;
  check_mpi(PMPI_Type_create_struct(narrow<int>(types.size()), lengths.data(), offsets.data(), types.data(),
                                    &range));
  return OwnedType(range);
}

}  // namespace ferry::datatype
