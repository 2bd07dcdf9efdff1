#pragma once
#include <chrono>
#include <cstdint>

namespace ferry {

using Ticks = std::uint64_t;

// It counts at least two a nanosecond on any processor that a GPU is paired with, and reading it
// takes a third as long as reading the system's clock.
inline Ticks ticks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#else
  return 2 * static_cast<std::uint64_t>(
                 std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
#endif
}

// One reading for the steps of a call, taken when the first of them needs it.
class LazyTicks {
 public:
  Ticks operator()() { return now_ != 0 ? now_ : now_ = ticks(); }

 private:
  Ticks now_ = 0;
};

}  // namespace ferry
