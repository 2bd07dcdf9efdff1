#include "gpu/hip/memory.hpp"

#include <map>
#include <mutex>

#include "gpu/hip/runtime.hpp"

namespace ferry::gpu::hip {
namespace {

// HIP writes these with the widths that they have here.
struct Attributes {
  MemoryType type = MemoryType::unknown;
  bool is_managed = false;
  std::uint64_t id = 0;  // of which only the lower half, in ROCm 6
  int ordinal = -1;
  void* start = nullptr;

  Kind kind() const {
    if (type == MemoryType::unknown) return Kind::pageable;
    return type == MemoryType::host && !is_managed ? Kind::pinned : Kind::device;
  }
};
constexpr unsigned for_kind = 2, for_id = 3, for_place = 4, for_all = 5;

// The plural call succeeds for a host address, where the others leave an error behind.
Attributes attributes_at(Address address, unsigned count) {
  Attributes found;
  if (address == 0 || !is_initialized()) return found;
  std::array names{PointerAttribute::memory_type, PointerAttribute::is_managed, PointerAttribute::buffer_id,
                   PointerAttribute::ordinal, PointerAttribute::range_start};
  std::array<void*, for_all> values{&found.type, &found.is_managed, &found.id, &found.ordinal,
                                    static_cast<void*>(&found.start)};
  const Status status =
      forgotten(runtime.hipDrvPointerGetAttributes(count, names.data(), values.data(), pointer_to(address)));
  // After a failure, an address is taken for the host's only if there is no GPU.
  int devices = 0;
  if (status != Status::success && forgotten(runtime.hipGetDeviceCount(&devices)) == Status::success)
    check(status, "locating a buffer");
  return found;
}

// A reset frees it, which is the only sign of one.
struct Sentinel {
  void* start = nullptr;
  std::uint64_t id = 0, generation = 0;

  bool is_gone() const {
    if (start == nullptr) return false;
    const Attributes found = attributes_at(address_of(start), for_id);
    return found.type == MemoryType::unknown || found.id != id;
  }
};

struct Known {
  std::mutex mutex;
  std::map<int, Sentinel> sentinels;
  std::uint64_t generations = 0;
  std::map<Address, std::uint64_t> unexportable;  // ids, by start
};

Known& known() {
  static auto* const instance = new Known;
  return *instance;
}

bool was_refused(Address start, std::uint64_t id) {
  const std::lock_guard lock(known().mutex);
  const auto found = known().unexportable.find(start);
  return found != known().unexportable.end() && found->second == id;
}

}  // namespace

Kind kind_at(Address address) { return attributes_at(address, for_kind).kind(); }

int direction_of(const void* to, const void* from) {
  if (kind_at(address_of(from)) == Kind::pageable) return upload_copy;
  return kind_at(address_of(to)) == Kind::pageable ? download_copy : device_copy;
}

Memory memory_at(Address address) {
  const Attributes found = attributes_at(address, for_place);
  if (found.type == MemoryType::unknown) return {};
  // The attribute for the size has 32 bits.
  void* start = nullptr;
  std::size_t bytes = 0;
  const Status status = forgotten(runtime.hipMemGetAddressRange(&start, &bytes, pointer_to(address)));
  if (status == Status::not_found) return {};  // another thread has just freed it
  check(status, "locating a buffer");
  if (bytes == SIZE_MAX) {  // it came straight from HSA, as an OpenMP runtime's may, and HIP knows no more
    const int current = result_of("finding the current GPU", runtime.hipGetDevice);
    return {found.kind(), false, current, context_for(current), 0, address, bytes - address};
  }
  // Registered memory has only the attribute, which for other memory needs the current GPU to reach it.
  if (start == nullptr) start = attributes_at(address, for_all).start;
  const bool exportable =
      found.kind() == Kind::device && !found.is_managed && !was_refused(address_of(start), found.id);
  return {found.kind(), exportable,        found.ordinal, context_for(found.ordinal),
          found.id + 1, address_of(start), bytes};
}

void note_unexportable(Address start) {
  const std::uint64_t id = attributes_at(start, for_id).id;
  const std::lock_guard lock(known().mutex);
  known().unexportable[start] = id;
}

// On a full GPU there is no sentinel until a later call.
std::uint64_t generation_of(int ordinal) {
  const std::lock_guard lock(known().mutex);
  Sentinel& sentinel = known().sentinels[ordinal];
  if (sentinel.generation == 0 || sentinel.is_gone()) sentinel = {.generation = ++known().generations};
  void* start = nullptr;
  if (sentinel.start == nullptr && forgotten(runtime.hipMalloc(&start, 1)) == Status::success)
    sentinel = {start, attributes_at(address_of(start), for_id).id, sentinel.generation};
  return sentinel.generation;
}

bool has_generation(int ordinal, std::uint64_t generation) noexcept try {
  const std::lock_guard lock(known().mutex);
  const auto found = known().sentinels.find(ordinal);
  return found != known().sentinels.end() && found->second.generation == generation &&
         !found->second.is_gone();
} catch (...) {
  return false;
}

}  // namespace ferry::gpu::hip
