// Reductions over several ranks' buffers. A thread reads an element from every member before it
// writes that element to that member, so any member may work in place.
#pragma once
#include "gpu/kernels/arithmetic.hpp"

namespace ferry::gpu {

template <class T, unsigned Lanes>
struct alignas(Lanes > 1 ? pack_bytes : alignof(T)) Pack {
  T lanes[Lanes];
};

// A lone element with two fields is aligned only as they are, and its padding is not Ferry's.
template <class T, unsigned Lanes>
FERRY_DEVICE Pack<T, Lanes> load(std::uint64_t address) {
  if constexpr (Lanes == 1 && requires { T::second; }) {
    return {{{at<decltype(T::first)>(address), at<decltype(T::second)>(address + offsetof(T, second))}}};
  } else {
    return at<Pack<T, Lanes>>(address);
  }
}

template <class T, class Value, unsigned Lanes>
FERRY_DEVICE void deliver(const Member& member, std::uint64_t element, const Value (&values)[Lanes]) {
  if (element < member.first || element >= member.end) return;
  const std::uint64_t address = member.output + element * sizeof(T);
  if constexpr (Lanes == 1 && requires { T::second; }) {
    at<decltype(T::first)>(address) = values[0].first;
    at<decltype(T::second)>(address + offsetof(T, second)) = values[0].second;
  } else {
    Pack<T, Lanes> pack;
    FERRY_UNROLL
    for (unsigned i = 0; i < Lanes; ++i) narrow_into(pack.lanes[i], values[i]);
    at<Pack<T, Lanes>>(address) = pack;
  }
}

template <Operator Op, class Value, class T, unsigned Lanes>
FERRY_DEVICE void absorb_with(Value (&totals)[Lanes], const Pack<T, Lanes>& next, bool is_signed) {
  FERRY_UNROLL
  for (unsigned i = 0; i < Lanes; ++i) totals[i] = combined<Op>(totals[i], widened(next.lanes[i]), is_signed);
}

template <class Value, class T, unsigned Lanes>
FERRY_DEVICE void absorb(Value (&totals)[Lanes], const Pack<T, Lanes>& next, const Arithmetic& how) {
  switch (how.op) {
    case Operator::sum: return absorb_with<Operator::sum>(totals, next, false);
    case Operator::product: return absorb_with<Operator::product>(totals, next, false);
    case Operator::min: return absorb_with<Operator::min>(totals, next, how.is_signed);
    case Operator::max: return absorb_with<Operator::max>(totals, next, how.is_signed);
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    switch (how.op) {
      case Operator::logical_and: return absorb_with<Operator::logical_and>(totals, next, false);
      case Operator::logical_or: return absorb_with<Operator::logical_or>(totals, next, false);
      case Operator::logical_xor: return absorb_with<Operator::logical_xor>(totals, next, false);
      case Operator::bit_and: return absorb_with<Operator::bit_and>(totals, next, false);
      case Operator::bit_or: return absorb_with<Operator::bit_or>(totals, next, false);
      default: return absorb_with<Operator::bit_xor>(totals, next, false);
    }
  }
}

// Each member's load is under way while the one before it is combined.
template <class T, unsigned Lanes>
FERRY_DEVICE void reduce_lanes(const ReduceJob& job, std::uint64_t element) {
  const std::uint64_t offset = element * sizeof(T);
  const unsigned members = job.member_count;
  Pack<T, Lanes> now = load<T, Lanes>(job.members[0].input + offset);
  Pack<T, Lanes> next = now;
  if (members > 1) next = load<T, Lanes>(job.members[1].input + offset);
  decltype(widened(T{})) totals[Lanes];
  FERRY_UNROLL
  for (unsigned i = 0; i < Lanes; ++i) totals[i] = widened(now.lanes[i]);
  FERRY_ROLLED
  for (unsigned member = 1; member < members; ++member) {
    now = next;
    if (member + 1 < members) next = load<T, Lanes>(job.members[member + 1].input + offset);
    if (job.fold != Fold::total)
      deliver<T>(job.members[job.fold == Fold::inclusive ? member - 1 : member], element, totals);
    absorb(totals, now, job.arithmetic);
  }
  if (job.fold == Fold::exclusive) return;
  FERRY_ROLLED
  for (unsigned member = job.fold == Fold::total ? 0 : members - 1; member < members; ++member)
    deliver<T>(job.members[member], element, totals);
}

template <class Of>
FERRY_DEVICE void reduce_in_grid(const ReduceJob& job) {
  const Thread thread = this_thread();
  if (Of::lanes > 1 && thread.block < job.packed_blocks) {
    const std::uint64_t element =
        job.first + (std::uint64_t{thread.block} * block_threads + thread.index) * Of::lanes;
    if (element < job.packed_end) reduce_lanes<typename Of::Type, Of::lanes>(job, element);
    return;
  }
  const std::uint64_t element =
      job.packed_end + std::uint64_t{thread.block - job.packed_blocks} * block_threads + thread.index;
  if (element < job.end) reduce_lanes<typename Of::Type, 1>(job, element);
}

// Stands for a type, of which so many fill a pack.
template <class T, unsigned Lanes = pack_bytes / sizeof(T)>
struct Element {
  using Type = T;
  static constexpr unsigned lanes = Lanes;
};

template <class Visit>
FERRY_DEVICE void visit_narrow(Number number, const Visit& visit) {
  switch (number) {
    case Number::int8: return visit(Element<std::uint8_t>());
    case Number::int16: return visit(Element<std::uint16_t>());
    case Number::float16: return visit(Element<Float16>());
    default: return visit(Element<BFloat16>());
  }
}

template <class Visit>
FERRY_DEVICE void visit_wide(Number number, const Visit& visit) {
  switch (number) {
    case Number::int32: return visit(Element<std::uint32_t>());
    case Number::int64: return visit(Element<std::uint64_t>());
    case Number::float32: return visit(Element<float>());
    case Number::float64: return visit(Element<double>());
    case Number::complex64: return visit(Element<Complex<float>>());
    case Number::complex128: return visit(Element<Complex<double>, 1>());
    case Number::short_int: return visit(Element<Located<std::int16_t, std::int32_t>, 1>());
    case Number::int_int: return visit(Element<Located<std::int32_t, std::int32_t>, 1>());
    case Number::long_int: return visit(Element<Located<std::int64_t, std::int32_t>, 1>());
    case Number::float_int: return visit(Element<Located<float, std::int32_t>, 1>());
    case Number::double_int: return visit(Element<Located<double, std::int32_t>, 1>());
    case Number::float_float: return visit(Element<Located<float, float>, 1>());
    default: return visit(Element<Located<double, double>, 1>());
  }
}

FERRY_DEVICE void reduce_narrow(const ReduceJob& job) {
  visit_narrow(job.arithmetic.number, [&](auto element) { reduce_in_grid<decltype(element)>(job); });
}

FERRY_DEVICE void reduce_wide(const ReduceJob& job) {
  visit_wide(job.arithmetic.number, [&](auto element) { reduce_in_grid<decltype(element)>(job); });
}

}  // namespace ferry::gpu
