#include "gpu/memory.hpp"

#include <algorithm>
#include <array>

#include "gpu/device.hpp"
#include "support/ticks.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

// A page that held a host buffer a moment ago. To become GPU memory it would have to be unmapped,
// and then mapped by the driver, which takes many times the lifetime of this record.
struct RecentPage {
  Address page = 0;
  std::uint64_t asked = 0;
  Kind kind = Kind::pageable;
};
[[gnu::tls_model("initial-exec")]] thread_local constinit std::array<RecentPage, 4> recent_pages{};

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

}  // namespace

Kind kind_of_buffer(Address address) {
  const Address page = address / (4 * KiB);
  const std::uint64_t now = ticks();
  for (const RecentPage& recent : recent_pages) {
    if (recent.page == page && now - recent.asked < tuning::host_page_lifetime) return recent.kind;
  }
  const Kind kind = kind_of(address);
  if (kind != Kind::device)
    *std::ranges::min_element(recent_pages, {}, &RecentPage::asked) = {page, now, kind};
  return kind;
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
