#include "compat/truncation.hpp"

#include <array>
#include <bit>

#include "compat/lazy_handle.hpp"
#include "support/mapping.hpp"

namespace ferry::compat {
namespace {

MPI_Datatype type_with_guard(std::size_t capacity) {
  static constinit std::array<LazyHandle<MPI_Datatype>, 64> types{};
  const auto make = [&](MPI_Datatype* made) {
    const RawBytes body(capacity);
    const std::array lengths{body.count(), 1};
    const std::array<MPI_Aint, 2> offsets{0, narrow<MPI_Aint>(capacity) + 1};
    const std::array<MPI_Datatype, 2> parts{body.type(), MPI_BYTE};
    check_mpi(PMPI_Type_create_struct(2, lengths.data(), offsets.data(), parts.data(), made));
    return PMPI_Type_commit(made);
  };
  auto& type = types.at(static_cast<std::size_t>(std::countr_zero(capacity)));
  return type.get(make, [](MPI_Datatype* made) { return PMPI_Type_free(made); });
}

}  // namespace

GuardedBytes::GuardedBytes(std::size_t least_bytes)
    : capacity_(overruns_receives ? std::bit_ceil(least_bytes) : least_bytes),
      type_(overruns_receives ? type_with_guard(capacity_) : raw_.emplace(capacity_).type()) {}

MPI_Datatype short_element() {
  static constinit LazyHandle<MPI_Datatype> type;
  const auto make = [](MPI_Datatype* made) {
    const OwnedType element = type_of_bytes(short_element_bytes);
    check_mpi(PMPI_Type_create_resized(element.get(), 0, short_element_bytes + 1, made));
    return PMPI_Type_commit(made);
  };
  return type.get(make, [](MPI_Datatype* made) { return PMPI_Type_free(made); });
}

void* overrun_area() {
  static const auto* const room = new Mapping(64 * MiB);
  return pointer_to(room->start());
}

int try_partial_element(MPI_Comm comm, int tag) {
  MPI_Datatype made = MPI_DATATYPE_NULL;
  check_mpi(PMPI_Type_vector(2, 1, 2, MPI_INT, &made));
  const OwnedType with_gap(made);
  const char out = 0;
  std::array<int, 3> in{};
  int self = 0;
  PMPI_Comm_rank(comm, &self);
  return PMPI_Sendrecv(&out, 1, MPI_BYTE, self, tag, in.data(), 1, with_gap.get(), self, tag, comm,
                       MPI_STATUS_IGNORE);
}

WorldMuted::WorldMuted() {
  PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler_);
  PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
}

WorldMuted::~WorldMuted() {
  PMPI_Comm_set_errhandler(MPI_COMM_WORLD, handler_);
  PMPI_Errhandler_free(&handler_);
}

}  // namespace ferry::compat
