#include "gpu/memory.hpp"
#include "gpu/platform.hpp"

#include <algorithm>
#include <array>

#include "gpu/device.hpp"
#include "support/ticks.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

[[gnu::tls_model("initial-exec")]] thread_local constinit std::array<HostPage, 4> recent_pages{};

struct RecentAllocation {
  Address start = 0;
  std::size_t bytes = 0;
  bool holds(Address address) const { return address - start < bytes; }
};
[[gnu::tls_model("initial-exec")]] thread_local constinit std::array<RecentAllocation, 2>
    recent_allocations{};

void remember(Address address, const Memory& memory) {
  const RecentAllocation found =
      memory.on_gpu() ? RecentAllocation{memory.start, memory.bytes} : RecentAllocation{};
  auto& [newer, older] = recent_allocations;
  if (older.holds(address)) older = {};
  if (newer.holds(address)) {
    newer = found;
  } else if (memory.on_gpu()) {
    older = std::exchange(newer, found);
  }
}

[[gnu::noinline]] Kind ask_about_page(Address address, Ticks asked) try {
  const Kind kind = kind_of(address);
  if (kind != Kind::device)
    *std::ranges::min_element(recent_pages, {}, &HostPage::last_use) = {address / HostPage::bytes, asked,
                                                                        kind};
  return kind;
} catch (const Error& error) {
  if (!error.is_local_failure()) throw;
  return Kind::device;
}

}  // namespace

Kind kind_of_buffer(Address address, LazyTicks& now) {
  for (HostPage& recent : recent_pages) {
    if (recent.still_holds(address, now)) return recent.kind;
  }
  return ask_about_page(address, now());
}

HostPage recent_page(Address address) {
  if (!driver_in_use()) return {address / HostPage::bytes, ticks()};
  HostPage newest;
  for (const HostPage& recent : recent_pages) {
    if (recent.number == address / HostPage::bytes && recent.last_use > newest.last_use) newest = recent;
  }
  return newest;
}

Kind kind_of(Address address) { return device().kind_of(address); }

Memory locate(Address address) {
  const Memory memory = device().locate(address);
  remember(address, memory);
  return memory;
}

bool was_on_gpu(Address address) {
  return recent_allocations[0].holds(address) || recent_allocations[1].holds(address);
}

}  // namespace ferry::gpu
