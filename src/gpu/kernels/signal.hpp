// A flag that a kernel sets as it ends, which comes sooner than a write queued behind it.
#pragma once
#include <cstdint>

namespace ferry::gpu {

constexpr unsigned signal_counters = 4;

struct Signal {
  std::uint64_t flag = 0;  // in pinned memory; 0 for no signal
  std::uint64_t value = 0;
  std::uint32_t counter = 0;  // kernels that may run at once need different ones
};

}  // namespace ferry::gpu
