#pragma once
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "support/error.hpp"
#include "support/immovable.hpp"

namespace ferry {

// An address in the process's unified address space. The host may not be able to touch it.
using Address = std::uint64_t;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline std::byte* pointer_to(Address address) { return reinterpret_cast<std::byte*>(address); }
inline Address displaced(Address address, std::int64_t by) { return address + static_cast<Address>(by); }

constexpr std::size_t KiB = 1024;
constexpr std::size_t MiB = KiB * KiB;
constexpr std::size_t GiB = KiB * MiB;

constexpr std::size_t divide_up(std::size_t value, std::size_t by) { return (value + by - 1) / by; }
constexpr std::size_t round_up(std::size_t value, std::size_t to) { return divide_up(value, to) * to; }

[[noreturn, gnu::noinline]] void reject_out_of_range(auto value) {
  throw Error(Fault::count, std::to_string(value) + " is out of range");
}

template <class To, class From>
To narrow(From value) {
  if (!std::in_range<To>(value)) reject_out_of_range(value);
  return static_cast<To>(value);
}

}  // namespace ferry
