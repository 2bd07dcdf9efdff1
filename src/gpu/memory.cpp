#include "gpu/memory.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "gpu/driver.hpp"
#include "support/ticks.hpp"
#include "support/tuning.hpp"

namespace ferry::gpu {
namespace {

// The plural call is the fast one for host addresses, and leaves no error behind.
template <std::size_t Count>
void query(Address address, std::array<CUpointer_attribute, Count> names, std::array<void*, Count> values) {
  const Driver* const calls = load_driver();
  if (calls == nullptr) return;
  const CUresult result = calls->cuPointerGetAttributes(Count, names.data(), values.data(), address);
  if (result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
      result == CUDA_ERROR_NO_DEVICE)
    return;
  // After any other failure, an address is taken for the host's only if no GPU was ever usable.
  int count = 0;
  if (result != CUDA_SUCCESS && calls->cuDeviceGetCount(&count) == CUDA_SUCCESS)
    check(result, "locating a buffer");
}

Kind kind_from(unsigned type, unsigned managed) {
  if (type == 0) return Kind::pageable;
  return type == CU_MEMORYTYPE_HOST && managed == 0 ? Kind::pinned : Kind::device;
}

// A page that held a host buffer a moment ago. To become GPU memory it would have to be unmapped,
// and then mapped by the driver, which takes many times the lifetime of this record.
struct RecentPage {
  Address page = 0;
  std::uint64_t asked = 0;
  Kind kind = Kind::pageable;
};
[[gnu::tls_model("initial-exec")]] thread_local constinit std::array<RecentPage, 2> recent_pages{};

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

Kind kind_of(Address address) {
  unsigned type = 0;
  unsigned managed = 0;
  query<2>(address, {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED}, {&type, &managed});
  return kind_from(type, managed);
}

Memory locate(Address address) {
  Memory memory;
  unsigned type = 0;
  unsigned managed = 0;
  unsigned exportable = 0;
  query<8>(address,
           {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_BUFFER_ID,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE},
           {&type, &managed, &exportable, &memory.owner, &memory.ordinal, &memory.id, &memory.start,
            &memory.bytes});
  memory.kind = kind_from(type, managed);
  remember(address, memory);
  if (type == 0) return {};
  memory.exportable = memory.on_gpu() && exportable != 0;
  return memory;
}

bool was_on_gpu(Address address) {
  return recent_allocations[0].holds(address) || recent_allocations[1].holds(address);
}

}  // namespace ferry::gpu
