// The two 16-bit floating-point formats. Both round to nearest, ties to even, and give one NaN.
#pragma once
#include <cstring>

#include "gpu/kernels/portable.hpp"

namespace ferry::gpu {

struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

template <class To, class From>
FERRY_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

constexpr std::uint32_t float_magnitude = 0x7FFFFFFF, float_infinity = 0x7F800000;
constexpr std::uint16_t half_nan = 0x7FFF;

// Drops the low bits of `value`.
FERRY_DEVICE std::uint16_t rounded_shift(std::uint32_t value, unsigned by) {
  return static_cast<std::uint16_t>((value + (1U << (by - 1)) - 1 + (value >> by & 1U)) >> by);
}

FERRY_DEVICE float widened(BFloat16 value) { return same_bits<float>(std::uint32_t{value.bits} << 16U); }

FERRY_DEVICE void narrow_into(BFloat16& out, float value) {
  const auto bits = same_bits<std::uint32_t>(value);
  out.bits = (bits & float_magnitude) > float_infinity ? half_nan : rounded_shift(bits, 16);
}

#ifdef FERRY_ON_GPU
FERRY_DEVICE float widened(Float16 value);
FERRY_DEVICE void narrow_into(Float16& out, float value);
#else
constexpr std::uint32_t float16_infinity = 0x7C00, float16_least_normal = 0x400;
constexpr std::uint32_t exponent_bias_gap = (127 - 15) << 23U;

inline float widened(Float16 value) {
  const std::uint32_t magnitude = value.bits & 0x7FFFU;
  const std::uint32_t sign = (value.bits & 0x8000U) << 16U;
  if (magnitude < float16_least_normal)
    return same_bits<float>(sign | same_bits<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  if (magnitude >= float16_infinity) return same_bits<float>(sign | float_infinity | magnitude << 13U);
  return same_bits<float>(sign | ((magnitude << 13U) + exponent_bias_gap));
}

inline void narrow_into(Float16& out, float value) {
  const auto bits = same_bits<std::uint32_t>(value);
  const auto size = same_bits<float>(bits & float_magnitude);
  std::uint32_t magnitude = float16_infinity;
  if (size < 0x1p-14F) {
    // Next to 0.5, floats are spaced as subnormals are, so the addition does the rounding.
    magnitude = same_bits<std::uint32_t>(size + 0.5F) - same_bits<std::uint32_t>(0.5F);
  } else if (size < 0x1p16F) {
    magnitude = rounded_shift((bits & float_magnitude) - exponent_bias_gap, 13);
  }
  const bool is_nan = (bits & float_magnitude) > float_infinity;
  out.bits = is_nan ? half_nan : static_cast<std::uint16_t>((bits >> 16U & 0x8000U) | magnitude);
}
#endif

}  // namespace ferry::gpu
