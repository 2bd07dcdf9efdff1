// MPI's predefined operations, on one pair of values.
#pragma once
#include <type_traits>

#include "gpu/kernels/half.hpp"
#include "gpu/kernels/reduce_job.hpp"

namespace ferry::gpu {

template <class Real>
struct Complex {
  Real first, second;
};

template <class Value, class Index>
struct Located {
  Value first;
  Index second;
};

// All but the 16-bit floats are computed as they are stored.
template <class T>
FERRY_DEVICE T widened(T value) {
  return value;
}
template <class T>
FERRY_DEVICE void narrow_into(T& out, T value) {
  out = value;
}

template <Operator Op, class T>
requires std::is_unsigned_v<T> FERRY_DEVICE T combined(T a, T b, bool is_signed) {
  using Wide = decltype(a + 0U);
  const Wide sign = is_signed ? Wide{1} << (8 * sizeof(T) - 1) : 0;
  switch (Op) {
    case Operator::sum: return static_cast<T>(Wide{a} + b);
    case Operator::product: return static_cast<T>(Wide{a} * b);
    case Operator::min: return (a ^ sign) < (b ^ sign) ? a : b;
    case Operator::max: return (a ^ sign) > (b ^ sign) ? a : b;
    case Operator::logical_and: return a != 0 && b != 0;
    case Operator::logical_or: return a != 0 || b != 0;
    case Operator::logical_xor: return (a != 0) != (b != 0);
    case Operator::bit_and: return a & b;
    case Operator::bit_or: return a | b;
    default: return a ^ b;
  }
}

template <Operator Op, class T>
requires std::is_floating_point_v<T> FERRY_DEVICE T combined(T a, T b, bool) {
  switch (Op) {
    case Operator::sum: return a + b;
    case Operator::product: return a * b;
    case Operator::min: return a < b ? a : b;
    default: return a > b ? a : b;
  }
}

template <Operator Op, class Real>
FERRY_DEVICE Complex<Real> combined(Complex<Real> a, Complex<Real> b, bool) {
  if (Op == Operator::sum) return {a.first + b.first, a.second + b.second};
  return {a.first * b.first - a.second * b.second, a.first * b.second + a.second * b.first};
}

template <Operator Op, class Value, class Index>
FERRY_DEVICE Located<Value, Index> combined(Located<Value, Index> a, Located<Value, Index> b, bool) {
  if (a.first == b.first) return a.second < b.second ? a : b;
  return (Op == Operator::min ? a.first < b.first : a.first > b.first) ? a : b;
}

}  // namespace ferry::gpu
