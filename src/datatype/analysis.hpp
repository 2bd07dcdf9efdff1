#pragma once
#include "compat/host_mpi.hpp"
#include "datatype/signature.hpp"
#include "gpu/kernels/reduce_job.hpp"
#include "layout/layout.hpp"

namespace ferry::datatype {

// MPI's groups of types, each of which has its own operations.
enum class Family {
  none,
  c_signed,
  c_unsigned,
  fortran_integer,
  logical,
  byte,
  real,
  complex,
  real_pair,
  integer_pair
};

// What a predefined operation takes a type for.
struct Numeric {
  Family family = Family::none;
  std::optional<gpu::Number> number;
};

struct Analysis {
  layout::Layout layout;  // of one element
  std::int64_t extent = 0;
  // The size of the predefined types that it is made of, if they all have the same; else 0.
  std::size_t basic_bytes = 0;
  // Whether the host MPI, unpacking into it, keeps any bit pattern. A long double loses padding.
  bool keeps_bits = true;
  Numeric numeric{};                             // set by `analysis_of`
  std::shared_ptr<const Signature> signature{};  // null if it has no bytes

  // Whether an array of it is its own packed form.
  bool dense() const { return !has_gaps() && layout.origin() == 0; }
  bool has_gaps() const { return !layout.contiguous() || std::cmp_not_equal(extent, layout.bytes()); }
  // Whether the host MPI may fail to receive raw bytes as this type; see `compat::unpacks_whole_elements`.
  // Its fragments are multiples of 16 bytes.
  bool needs_whole_elements() const {
    return compat::unpacks_whole_elements && layout.bytes() > 0 && has_gaps() &&
           (basic_bytes == 0 || 16 % basic_bytes != 0);
  }
  layout::Layout times(std::int64_t count) const {
    return layout.repeated(narrow<std::uint64_t>(count), extent);
  }
};

// Takes time in proportion to the type's description, not its size.
Analysis analyse(MPI_Datatype type);

}  // namespace ferry::datatype
