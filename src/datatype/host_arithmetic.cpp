// The kernels' arithmetic, for a thread that may not call MPI_Reduce_local.
#include "datatype/arithmetic.hpp"
#include "gpu/kernels/arithmetic.hpp"

namespace ferry::datatype {
namespace {

template <class T, gpu::Operator Op>
void combine_elements(const Operands& operands, bool is_signed) {
  const auto* const left = reinterpret_cast<const T*>(pointer_to(operands.left));
  const auto* const right = reinterpret_cast<const T*>(pointer_to(operands.right));
  auto* const result = reinterpret_cast<T*>(pointer_to(operands.result));
  for (std::size_t i = 0; i < operands.count; ++i)
    result[i] = gpu::combined<Op>(left[i], right[i], is_signed);
}

// The operators are numbered from 0, and only integers have those after `max`.
template <class T, int Next = 0>
void combine_as(const gpu::Arithmetic& how, const Operands& operands) {
  constexpr auto op = static_cast<gpu::Operator>(Next);
  if constexpr (op < (std::is_integral_v<T> ? gpu::Operator::bit_xor : gpu::Operator::max)) {
    if (how.op != op) return combine_as<T, Next + 1>(how, operands);
  }
  combine_elements<T, op>(operands, how.is_signed);
}

}  // namespace

void combine_on_host(const gpu::Arithmetic& arithmetic, const Operands& operands) {
  using gpu::Complex, gpu::Located, gpu::Number;
  switch (arithmetic.number) {
    case Number::int8: return combine_as<std::uint8_t>(arithmetic, operands);
    case Number::int16: return combine_as<std::uint16_t>(arithmetic, operands);
    case Number::int32: return combine_as<std::uint32_t>(arithmetic, operands);
    case Number::int64: return combine_as<std::uint64_t>(arithmetic, operands);
    case Number::float32: return combine_as<float>(arithmetic, operands);
    case Number::float64: return combine_as<double>(arithmetic, operands);
    case Number::long_double: return combine_as<long double>(arithmetic, operands);
    case Number::complex64: return combine_as<Complex<float>>(arithmetic, operands);
    case Number::complex128: return combine_as<Complex<double>>(arithmetic, operands);
    case Number::long_complex: return combine_as<Complex<long double>>(arithmetic, operands);
    case Number::short_int: return combine_as<Located<short, int>>(arithmetic, operands);
    case Number::int_int: return combine_as<Located<int, int>>(arithmetic, operands);
    case Number::long_int: return combine_as<Located<long, int>>(arithmetic, operands);
    case Number::float_int: return combine_as<Located<float, int>>(arithmetic, operands);
    case Number::double_int: return combine_as<Located<double, int>>(arithmetic, operands);
    case Number::long_double_int: return combine_as<Located<long double, int>>(arithmetic, operands);
    case Number::float_float: return combine_as<Located<float, float>>(arithmetic, operands);
    case Number::double_double: return combine_as<Located<double, double>>(arithmetic, operands);
    default: throw Error(Fault::type, "only collectives reduce 16-bit floats");
  }
}

}  // namespace ferry::datatype
