#pragma once
#include "compat/host_mpi.hpp"
#include "layout/layout.hpp"

namespace ferry::datatype {

struct Analysis {
  layout::Layout layout;  // of one element
  std::int64_t extent = 0;
  // The size of the predefined types that it is made of, if they all have the same; else 0.
  std::size_t basic_bytes = 0;
  // Whether the host MPI, unpacking into it, keeps any bit pattern. A long double loses padding.
  bool keeps_bits = true;

  // Whether an array of it is its own packed form.
  bool dense() const {
    return layout.contiguous() && layout.origin() == 0 && std::cmp_equal(extent, layout.bytes());
  }
  layout::Layout times(std::int64_t count) const {
    return layout.repeated(narrow<std::uint64_t>(count), extent);
  }
};

// Takes time in proportion to the type's description, not its size.
Analysis analyse(MPI_Datatype type);

}  // namespace ferry::datatype
