// The arguments of the reduction kernels.
#pragma once
#include <cstdint>

namespace ferry::gpu {

// Integers go by their width alone: only their order depends on a sign.
enum class Number : std::uint8_t {
  int8,
  int16,
  float16,
  bfloat16,
  int32,
  int64,
  float32,
  float64,
  complex64,
  complex128,
  // A value and its index.
  short_int,
  int_int,
  long_int,
  float_int,
  double_int,
  float_float,
  double_double,
  long_double,
  long_complex,
  long_double_int,
};
constexpr Number last_with_kernel = Number::double_double;
// Up to here a thread holds so many elements that they get a kernel, and registers, of their own.
constexpr Number last_narrow = Number::bfloat16;
// Up to here several elements fill `pack_bytes`, with no padding, and are loaded together.
constexpr Number last_packed = Number::complex64;
constexpr unsigned pack_bytes = 16;

// On a value with an index, `min` and `max` are MPI_MINLOC and MPI_MAXLOC.
enum class Operator : std::uint8_t {
  sum,
  product,
  min,
  max,
  logical_and,
  logical_or,
  logical_xor,
  bit_and,
  bit_or,
  bit_xor,
};

struct Arithmetic {
  Number number;
  Operator op;
  bool is_signed;
};

// What a member receives: the result over all members, up to itself, or up to the one before.
enum class Fold : std::uint8_t { total, inclusive, exclusive };

// Both addresses are those that element 0 would have. The output may be the input.
struct Member {
  std::uint64_t input, output;
  std::uint64_t first, end;  // the elements that it receives
};

constexpr unsigned max_members = 64;

// Combines the members' elements [first, end), in the members' order.
struct ReduceJob {
  std::uint64_t first, end;
  std::uint64_t packed_end;  // elements before it go in packs, and the rest one by one
  std::uint32_t packed_blocks;
  std::uint32_t element_bytes;
  std::uint32_t member_count;
  Arithmetic arithmetic;
  Fold fold;
  Member members[max_members];
};

}  // namespace ferry::gpu
