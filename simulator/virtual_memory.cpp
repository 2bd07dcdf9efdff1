// Virtual memory management. The bytes belong to the reservation, so a physical allocation that
// is mapped twice is not aliased.
#include <map>

#include "capture.hpp"
#include "memory.hpp"

namespace ferry::sim {
namespace {

std::map<Address, std::shared_ptr<Storage>>& reservations() {
  static auto* const all = new std::map<Address, std::shared_ptr<Storage>>;
  return *all;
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
    physical_device(properties->location.id);
    *handle = bytes + static_cast<unsigned>(properties->location.id);
  });
}

FERRY_SIM_EXPORT CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return entry(__func__, [&] { require(handle >= granularity); });
}

FERRY_SIM_EXPORT CUresult cuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t,
                                   CUmemGenericAllocationHandle handle, unsigned long long) {
  return entry(__func__, [&] {
    check_unsafe_call();
    auto above = reservations().upper_bound(start);
    require(above != reservations().begin() && bytes <= handle && !overlaps_allocation(start, bytes));
    const auto& storage = (--above)->second;
    require(start + bytes <= storage->start() + storage->addresses.bytes());
    add_allocation(
        {Origin::virtual_memory, start, bytes, static_cast<int>(handle % granularity), nullptr, storage});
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

FERRY_SIM_EXPORT CUresult cuMemSetAccess(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc*,
                                         std::size_t) {
  return entry(__func__, [&] {
    allocation_at(start, {Origin::virtual_memory});
    translate(start, bytes, CUDA_ERROR_INVALID_VALUE);
  });
}

}  // namespace ferry::sim
