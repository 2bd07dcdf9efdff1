// Virtual memory management. The bytes belong to the reservation, so a physical allocation that
// is mapped twice is not aliased.
#include <fcntl.h>
#include <sys/mman.h>

#include <map>

#include "capture.hpp"
#include "memory.hpp"

namespace ferry::sim {
namespace {

std::map<Address, std::shared_ptr<Storage>>& reservations() {
  static auto* const all = new std::map<Address, std::shared_ptr<Storage>>;
  return *all;
}

// What a descriptor of simulated memory holds.
struct SharedRange {
  SharedFile::Key key;
  std::size_t offset = 0, bytes = 0;
  int physical = 0;
};

// What a handle names. It has a file once it has been mapped, or if it was imported.
struct Physical {
  SharedRange range;
  bool shareable = false;
  std::shared_ptr<SharedFile> imported{};
};

CUmemGenericAllocationHandle handle_for(Physical physical) {
  return address_of(new Physical(std::move(physical)));
}

Physical& physical_of(CUmemGenericAllocationHandle handle) {
  require(handle != 0);
  return *reinterpret_cast<Physical*>(pointer_to(handle));
}

}  // namespace

FERRY_SIM_EXPORT CUresult cuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp*,
                                                        CUmemAllocationGranularity_flags) {
  return entry(__func__, [&] { *bytes = granularity; });
}

FERRY_SIM_EXPORT CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t, CUdeviceptr,
                                              unsigned long long) {
  return entry(__func__, [&] {
    require(bytes > 0 && bytes % granularity == 0);
    const auto storage = std::make_shared<Storage>(physical_device(0), bytes);
    *start = storage->start();
    reservations()[*start] = storage;
  });
}

FERRY_SIM_EXPORT CUresult cuMemAddressFree(CUdeviceptr start, std::size_t) {
  return entry(__func__, [&] { require(reservations().erase(start) == 1); });
}

FERRY_SIM_EXPORT CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                                      const CUmemAllocationProp* properties, unsigned long long) {
  return entry(__func__, [&] {
    check_unsafe_call();
    require(bytes > 0 && bytes % granularity == 0);
    *handle = handle_for({{{}, 0, bytes, physical_device(properties->location.id)},
                          properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR});
  });
}

FERRY_SIM_EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return entry(__func__, [&] { delete &physical_of(handle); });
}

FERRY_SIM_EXPORT CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return entry(__func__, [&] {
    const Allocation& part = allocation_at(address_of(address), {Origin::virtual_memory});
    *handle = handle_for({{part.storage->file->key(), part.start - part.storage->start(), part.bytes,
                           physical_device(part.ordinal)},
                          part.shareable});
  });
}

FERRY_SIM_EXPORT CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                                       CUmemAllocationHandleType type, unsigned long long) {
  return entry(__func__, [&] {
    require(physical_of(handle).shareable && physical_of(handle).range.key.process != 0);
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    const SharedRange& range = physical_of(handle).range;
    const int file = memfd_create("ferry-sim-handle", MFD_CLOEXEC);
    require(write(file, &range, sizeof range) == sizeof range, CUDA_ERROR_OPERATING_SYSTEM);
    *static_cast<int*>(descriptor) = file;
  });
}

FERRY_SIM_EXPORT CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle,
                                                         void* descriptor, CUmemAllocationHandleType type) {
  return entry(__func__, [&] {
    SharedRange range;
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            pread(narrow<int>(address_of(descriptor)), &range, sizeof range, 0) == sizeof range);
    *handle = handle_for({range, false, std::make_shared<SharedFile>(range.key)});
  });
}

FERRY_SIM_EXPORT CUresult cuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t,
                                   CUmemGenericAllocationHandle handle, unsigned long long) {
  return entry(__func__, [&] {
    check_unsafe_call();
    auto above = reservations().upper_bound(start);
    const Physical& physical = physical_of(handle);
    require(above != reservations().begin() && bytes <= physical.range.bytes &&
            !overlaps_allocation(start, bytes));
    const auto& storage = (--above)->second;
    require(start + bytes <= storage->start() + storage->addresses.bytes());
    int ordinal = 0;
    while (physical_device(ordinal) != physical.range.physical) ++ordinal;
    Allocation& added = add_allocation({Origin::virtual_memory, start, bytes, ordinal, nullptr, storage});
    added.shareable = physical.shareable;
    added.borrowed = physical.imported;
    if (physical.imported) {
      require(mmap(translate(start, bytes, CUDA_ERROR_INVALID_VALUE), bytes, PROT_READ | PROT_WRITE,
                   MAP_SHARED | MAP_FIXED, physical.imported->descriptor(),
                   narrow<off_t>(physical.range.offset)) != MAP_FAILED);
    }
  });
}

FERRY_SIM_EXPORT CUresult cuMemUnmap(CUdeviceptr start, std::size_t bytes) {
  return entry(__func__, [&] {
    check_unsafe_call();
    for (Address part = start; part < start + bytes;) {
      remove_allocation(std::exchange(part, part + allocation_at(part, {Origin::virtual_memory}).bytes));
    }
  });
}

FERRY_SIM_EXPORT CUresult cuMemSetAccess(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc* access,
                                         std::size_t) {
  return entry(__func__, [&] {
    translate(start, bytes, CUDA_ERROR_INVALID_VALUE);
    for (Address at = start; at < start + bytes;) {
      Allocation& part = allocation_at(at, {Origin::virtual_memory});
      ordinal_to_import(physical_device(part.ordinal), access->location.id);
      part.guest = access->location.id;
      at += part.bytes;
    }
  });
}

}  // namespace ferry::sim
