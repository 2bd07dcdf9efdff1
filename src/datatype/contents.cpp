#include "datatype/contents.hpp"

#include <algorithm>

#include "compat/loaded.hpp"

namespace ferry::datatype {
namespace {

struct Envelope {
  MPI_Count integers = 0, addresses = 0, counts = 0, types = 0;
  int combiner = MPI_COMBINER_NAMED;
};

// The older call refuses a type from a large-count constructor.
Envelope envelope_of(MPI_Datatype type) {
  static const bool has_large_counts = compat::symbol_in_host_mpi("PMPI_Type_get_envelope_c") != nullptr;
  Envelope e;
  if (has_large_counts) {
    pass_on(PMPI_Type_get_envelope_c(type, &e.integers, &e.addresses, &e.counts, &e.types, &e.combiner));
    return e;
  }
  int integers = 0;
  int addresses = 0;
  int types = 0;
  pass_on(PMPI_Type_get_envelope(type, &integers, &addresses, &types, &e.combiner));
  return {integers, addresses, 0, types, e.combiner};
}

// How many integers a large-count constructor takes before its large counts.
std::ptrdiff_t integers_before_counts(int combiner) {
  if (combiner == MPI_COMBINER_SUBARRAY) return 1;
  return combiner == MPI_COMBINER_DARRAY ? 3 : 0;
}

}  // namespace

int combiner_of(MPI_Datatype type) { return envelope_of(type).combiner; }

bool is_predefined(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_INTEGER ||
         combiner == MPI_COMBINER_F90_REAL || combiner == MPI_COMBINER_F90_COMPLEX;
}

Contents::Contents(MPI_Datatype type) {
  const Envelope e = envelope_of(type);
  combiner_ = e.combiner;
  std::vector<int> integers(narrow<std::size_t>(e.integers));
  std::vector<MPI_Aint> addresses(narrow<std::size_t>(e.addresses));
  std::vector<MPI_Count> counts(narrow<std::size_t>(e.counts));
  std::vector<MPI_Datatype> types(narrow<std::size_t>(e.types));
  pass_on(e.counts > 0
              ? PMPI_Type_get_contents_c(type, e.integers, e.addresses, e.counts, e.types, integers.data(),
                                         addresses.data(), counts.data(), types.data())
              : PMPI_Type_get_contents(type, narrow<int>(e.integers), narrow<int>(e.addresses),
                                       narrow<int>(e.types), integers.data(), addresses.data(),
                                       types.data()));
  types_ = std::move(types);
  std::ranges::remove_copy_if(types_, std::back_inserter(owned_), is_predefined);
  numbers_.assign(integers.begin(), integers.end());
  numbers_.insert(numbers_.end(), addresses.begin(), addresses.end());
  numbers_.insert(numbers_.begin() + integers_before_counts(combiner_), counts.begin(), counts.end());
}

Contents::~Contents() {
  for (MPI_Datatype& type : owned_) PMPI_Type_free(&type);
}

}  // namespace ferry::datatype
