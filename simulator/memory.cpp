#include "memory.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "support/settings.hpp"

namespace ferry::sim {
namespace {

std::map<Address, Allocation>& allocations() {
  static auto* const all = new std::map<Address, Allocation>;
  return *all;
}

PlaceInPage first_free_place(std::uint64_t page_if_new) {
  PlaceInPage place{getpid(), page_if_new};
  std::set<std::uint64_t> taken;
  for (const auto& [start, known] : allocations()) {
    if (known.origin != Origin::device || known.place.page == 0) continue;
    place.page = known.place.page;
    taken.insert(known.place.slot);
  }
  while (taken.contains(place.slot)) ++place.slot;
  return place;
}

// A job's ranks are the children of one launcher.
std::string label_for(int physical) { return fmt::format("ferry-sim-{}-gpu{}-", getppid(), physical); }

Mapping forbidden_addresses(std::size_t bytes) {
  Mapping addresses(round_up(bytes, granularity));
  require(mprotect(pointer_to(addresses.start()), addresses.bytes(), PROT_NONE) == 0,
          CUDA_ERROR_OUT_OF_MEMORY);
  return addresses;
}

// The host faults on what follows the last page that holds any of these bytes.
Mapping guarded_pages(std::size_t bytes) {
  const std::size_t usable = round_up(bytes, page_bytes());
  Mapping pages = forbidden_addresses(usable + 1);
  require(mprotect(pointer_to(pages.start()), usable, PROT_READ | PROT_WRITE) == 0, CUDA_ERROR_OUT_OF_MEMORY);
  return pages;
}

void add_open_files(const std::filesystem::path& process, const std::string& label,
                    std::map<ino_t, std::size_t>& sizes) {
  std::error_code gone;
  for (std::filesystem::directory_iterator file(process / "fd", gone); !gone && file != end(file);
       file.increment(gone)) {
    std::error_code closed;
    struct stat facts {};
    if (read_symlink(file->path(), closed).string().starts_with("/memfd:" + label) &&
        stat(file->path().c_str(), &facts) == 0) {
      sizes[facts.st_ino] = static_cast<std::size_t>(facts.st_size);
    }
  }
}

}  // namespace

Storage::Storage(int physical, std::size_t size) {
  if (physical < 0) {
    bytes = guarded_pages(size);
    return;
  }
  addresses = forbidden_addresses(size);
  file = std::make_unique<SharedFile>(label_for(physical), size);
  bytes = file->map();
}

Storage::Storage(const SharedFile::Key& key)
    : file(std::make_unique<SharedFile>(key)),
      bytes(file->map()),
      addresses(forbidden_addresses(file->bytes())) {}

Allocation& add_allocation(Allocation allocation) {
  static unsigned long long last_id = 0;
  allocation.id = ++last_id;
  if (allocation.origin == Origin::device && allocation.bytes <= largest_in_page)
    allocation.place = first_free_place(allocation.id);
  return allocations()[allocation.start] = std::move(allocation);
}

Allocation* find_allocation(Address address) {
  auto above = allocations().upper_bound(address);
  if (above == allocations().begin()) return nullptr;
  Allocation& below = (--above)->second;
  return address - below.start < below.bytes ? &below : nullptr;
}

bool overlaps_allocation(Address start, std::size_t bytes) {
  const auto next = allocations().lower_bound(start);
  return find_allocation(start) != nullptr || (next != allocations().end() && next->first < start + bytes);
}

Allocation* find_import(std::uint64_t inode, CUcontext context) {
  for (auto& [start, known] : allocations()) {
    if (known.origin == Origin::imported && known.owner == context &&
        known.storage->file->key().inode == inode)
      return &known;
  }
  return nullptr;
}

bool imports_elsewhere(int exporter, const CUctx_st& context) {
  return std::ranges::any_of(allocations(), [&](const auto& item) {
    const Allocation& known = item.second;
    return known.exporter == exporter && known.owner != &context && known.owner->ordinal == context.ordinal;
  });
}

bool maps_another_size_at(const PlaceInPage& place, std::size_t bytes) {
  return place.page != 0 && std::ranges::any_of(allocations(), [&](const auto& item) {
           return item.second.place == place && item.second.bytes != bytes;
         });
}

Allocation& allocation_at(Address start, std::initializer_list<Origin> origins) {
  Allocation* found = find_allocation(start);
  require(found != nullptr && found->start == start && std::ranges::count(origins, found->origin) > 0);
  return *found;
}

void remove_allocation(Address start) { allocations().erase(start); }

void release_memory_of(const CUctx_st& context) {
  std::erase_if(allocations(), [&](const auto& item) { return item.second.owner == &context; });
}

int ordinal_to_import(int physical, int user) {
  int ordinal = 0;
  while (physical_device(ordinal) != physical) ++ordinal;
  require(ordinal == user || settings().sim_peer_access, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  return ordinal;
}

std::byte* translate(Address address, std::size_t bytes, CUresult fault) {
  const Allocation* first = find_allocation(address);
  if (first == nullptr) return pointer_to(address);
  // Only the parts of one reservation make a range together.
  for (const Allocation* part = first; address + bytes > part->start + part->bytes;) {
    part = find_allocation(part->start + part->bytes);
    require(part != nullptr && part->origin == Origin::virtual_memory && part->storage == first->storage,
            fault);
  }
  return pointer_to(first->storage ? first->storage->bytes.start() + (address - first->storage->start())
                                   : address);
}

std::size_t bytes_in_use(int physical) {
  std::map<ino_t, std::size_t> sizes;
  for (const auto& process : std::filesystem::directory_iterator("/proc"))
    add_open_files(process.path(), label_for(physical), sizes);
  std::size_t total = 0;
  for (const auto& [inode, bytes] : sizes) total += round_up(bytes, 512);
  return total;
}

}  // namespace ferry::sim
