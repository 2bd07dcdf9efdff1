#pragma once
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "support/routes.hpp"

namespace ferry {

class Counter {
 public:
  void add(std::uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void subtract(std::uint64_t amount) { value_.fetch_sub(amount, std::memory_order_relaxed); }
  std::uint64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

class RouteCounters {
 public:
  Counter& operator[](Route route) { return counters_.at(static_cast<std::size_t>(route)); }

 private:
  std::array<Counter, route_names.size()> counters_;
};

struct Counters {
  RouteCounters sent, received, collectives, one_sided;
  Counter pinned_bytes, device_bytes, kernel_launches;
};

inline constinit Counters counters;

// Looks a counter up by its public name, such as "sent.ipc".
std::optional<std::uint64_t> read_counter(std::string_view name);

}  // namespace ferry
