// The simulated address space. Device addresses fault when the host touches them; the bytes are
// in a shared file that the simulator maps somewhere else.
#pragma once
#include <memory>

#include "context.hpp"
#include "support/shared_file.hpp"

namespace ferry::sim {

constexpr std::size_t granularity = 2 * MiB;
constexpr std::size_t device_capacity = 16 * GiB;

// Addresses, and the bytes behind them.
struct Storage {
  // A physical device of -1 means host memory, which the host can touch.
  Storage(int physical, std::size_t bytes);
  explicit Storage(const SharedFile::Key& key);

  std::unique_ptr<SharedFile> file;
  Mapping bytes;
  Mapping addresses;  // empty for host memory
  Address start() const { return (file ? addresses : bytes).start(); }
};

enum class Origin { device, pool, virtual_memory, managed, imported, pinned, registered };

// The driver puts small allocations in a page together, which lasts until all of them are freed.
struct PlaceInPage {
  std::int64_t process = 0;
  std::uint64_t page = 0;  // 0 for a large allocation
  std::uint64_t slot = 0;
  bool operator==(const PlaceInPage&) const = default;
};
constexpr std::size_t largest_in_page = MiB;

struct Allocation {
  Origin origin = Origin::device;
  Address start = 0;
  std::size_t bytes = 0;
  int ordinal = 0;
  CUcontext owner = nullptr;
  std::shared_ptr<Storage> storage{};  // null for registered memory; shared by a reservation's parts
  unsigned long long id = 0;
  int opened = 1;
  PlaceInPage place{};
  bool shareable = false;  // through a descriptor
  CUmemoryPool pool = nullptr;
  std::shared_ptr<SharedFile> borrowed{};  // what an imported part of a reservation lies in
  int guest = -1;                          // a device that has been given access to it
  int exporter = 0;                        // the process that an IPC handle came from

  bool is_open_to(int device) const { return device == ordinal || device == guest; }
  bool on_host() const { return origin == Origin::pinned || origin == Origin::registered; }
};

Allocation& add_allocation(Allocation allocation);
// Null for pageable memory.
Allocation* find_allocation(Address address);
bool overlaps_allocation(Address start, std::size_t bytes);
Allocation* find_import(std::uint64_t inode, CUcontext context);
// Whether another context on that one's device has opened one of the process's IPC handles.
bool imports_elsewhere(int exporter, const CUctx_st& context);
bool maps_another_size_at(const PlaceInPage& place, std::size_t bytes);
// Throws unless an allocation of one of these origins starts there.
Allocation& allocation_at(Address start, std::initializer_list<Origin> origins);
void remove_allocation(Address start);
void release_memory_of(const CUctx_st& context);

// The ordinal of a device whose memory `user` is to map. Throws if it is hidden, or there is no peer access.
int ordinal_to_import(int physical, int user);

// Where the simulator can touch a range. Throws `fault` if it runs past its allocation.
std::byte* translate(Address address, std::size_t bytes, CUresult fault);

// Device memory that any process of this job still has mapped.
std::size_t bytes_in_use(int physical);

}  // namespace ferry::sim
