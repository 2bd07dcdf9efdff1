// Allocating, freeing, sharing and identifying memory.
#include <unistd.h>

#include <bit>
#include <cstring>

#include "capture.hpp"
#include "memory.hpp"
#include "stream.hpp"

namespace ferry::sim {
namespace {

Address allocate(Origin origin, std::size_t bytes, CUctx_st& context) {
  check_unsafe_call();
  require(bytes > 0);
  require(bytes <= device_capacity, CUDA_ERROR_OUT_OF_MEMORY);
  const bool host_can_touch = origin == Origin::pinned || origin == Origin::managed;
  const auto storage =
      std::make_shared<Storage>(host_can_touch ? -1 : physical_device(context.ordinal), bytes);
  return add_allocation({origin, storage->start(), bytes, context.ordinal,
                         origin == Origin::pool ? nullptr : &context, storage})
      .start;
}

// Freeing waits for the whole context, as it does in the driver.
void free_now(Address start, std::initializer_list<Origin> origins) {
  check_unsafe_call();
  CUcontext owner = allocation_at(start, origins).owner;
  finish_all(owner != nullptr ? *owner : current_context());
  remove_allocation(start);
}

struct Handle {
  SharedFile::Key key;
  PlaceInPage place;
  std::int32_t physical;
  std::array<char, 20> unused;
};

template <class T>
void store(void* out, T value) {
  std::memcpy(out, &value, sizeof value);  // NOLINT(bugprone-sizeof-expression): T may be a pointer
}

void describe(CUpointer_attribute name, void* out, const Allocation* found) {
  const Allocation none{.origin = Origin::registered, .ordinal = CU_DEVICE_INVALID};
  const Allocation& a = found != nullptr ? *found : none;
  const bool reserved = a.origin == Origin::virtual_memory;
  const unsigned type = a.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  switch (name) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return store<unsigned>(out, found == nullptr ? 0 : type);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return store(out, a.origin == Origin::managed);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE: return store(out, a.origin == Origin::device);
    case CU_POINTER_ATTRIBUTE_CONTEXT: return store(out, a.owner);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return store(out, a.ordinal);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store(out, a.id);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store(out, reserved ? a.storage->start() : a.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store(out, reserved ? a.storage->addresses.bytes() : a.bytes);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return store<std::uint64_t>(out, a.shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return store(out, a.pool);
    default: require(false);
  }
}

}  // namespace

FERRY_SIM_EXPORT CUresult cuMemAlloc(CUdeviceptr* start, std::size_t bytes) {
  return entry(__func__, [&] { *start = allocate(Origin::device, bytes, current_context()); });
}

FERRY_SIM_EXPORT CUresult cuMemAllocManaged(CUdeviceptr* start, std::size_t bytes, unsigned) {
  return entry(__func__, [&] { *start = allocate(Origin::managed, bytes, current_context()); });
}

FERRY_SIM_EXPORT CUresult cuMemAllocAsync(CUdeviceptr* start, std::size_t bytes, CUstream stream) {
  return entry(__func__, [&] {
    refuse_if_capturing(resolve(stream));
    *start = allocate(Origin::pool, bytes, context_of(resolve(stream)));
  });
}

FERRY_SIM_EXPORT CUresult cuMemHostAlloc(void** start, std::size_t bytes, unsigned) {
  return entry(__func__, [&] { *start = pointer_to(allocate(Origin::pinned, bytes, current_context())); });
}

// Freeing an allocation of the program's own pool waits for nothing, and needs no context.
FERRY_SIM_EXPORT CUresult cuMemFree(CUdeviceptr start) {
  return entry(__func__, [&] {
    if (allocation_at(start, {Origin::device, Origin::managed, Origin::pool}).pool != nullptr)
      return remove_allocation(start);
    free_now(start, {Origin::device, Origin::managed, Origin::pool});
  });
}

FERRY_SIM_EXPORT CUresult cuMemFreeAsync(CUdeviceptr start, CUstream stream) {
  return entry(__func__, [&] {
    refuse_if_capturing(resolve(stream));
    check_unsafe_call();
    allocation_at(start, {Origin::pool, Origin::device});
    enqueue(resolve(stream), in_one_step([start] { remove_allocation(start); }));
  });
}

FERRY_SIM_EXPORT CUresult cuMemFreeHost(void* start) {
  return entry(__func__, [&] { free_now(address_of(start), {Origin::pinned}); });
}

FERRY_SIM_EXPORT CUresult cuMemHostRegister(void* start, std::size_t bytes, unsigned) {
  return entry(__func__, [&] {
    CUctx_st& context = current_context();
    check_unsafe_call();
    require(start != nullptr && bytes > 0);
    require(!overlaps_allocation(address_of(start), bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    add_allocation({Origin::registered, address_of(start), bytes, context.ordinal, &context});
  });
}

FERRY_SIM_EXPORT CUresult cuMemHostUnregister(void* start) {
  return entry(__func__, [&] { free_now(address_of(start), {Origin::registered}); });
}

FERRY_SIM_EXPORT CUresult cuMemHostGetDevicePointer(CUdeviceptr* on_device, void* on_host, unsigned) {
  return entry(__func__, [&] {
    const Allocation* found = find_allocation(address_of(on_host));
    require(found != nullptr && found->on_host());
    *on_device = address_of(on_host);
  });
}

FERRY_SIM_EXPORT CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return entry(__func__, [&] {
    *total = device_capacity;
    *free =
        device_capacity - std::min(device_capacity, bytes_in_use(physical_device(current_context().ordinal)));
  });
}

FERRY_SIM_EXPORT CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* names, void** values,
                                                 CUdeviceptr address) {
  return entry(__func__, [&] {
    const Allocation* found = find_allocation(address);
    for (unsigned i = 0; i < count; ++i) describe(names[i], values[i], found);
  });
}

FERRY_SIM_EXPORT CUresult cuMemGetAddressRange(CUdeviceptr* start, std::size_t* bytes, CUdeviceptr address) {
  return entry(__func__, [&] {
    current_context();
    const Allocation* found = find_allocation(address);
    require(found != nullptr, CUDA_ERROR_NOT_FOUND);
    *start = found->start;
    *bytes = found->bytes;
  });
}

FERRY_SIM_EXPORT CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return entry(__func__, [&] {
    const Allocation* found = find_allocation(address);
    require(found != nullptr && found->origin == Origin::device);
    *handle = std::bit_cast<CUipcMemHandle>(
        Handle{found->storage->file->key(), found->place, physical_device(found->ordinal), {}});
  });
}

FERRY_SIM_EXPORT CUresult cuIpcOpenMemHandle(CUdeviceptr* start, CUipcMemHandle opaque, unsigned) {
  return entry(__func__, [&] {
    CUctx_st& context = current_context();
    check_unsafe_call();
    const auto handle = std::bit_cast<Handle>(opaque);
    require(handle.key.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    const int ordinal = ordinal_to_import(handle.physical, context.ordinal);
    require(!imports_elsewhere(handle.key.process, context), CUDA_ERROR_INVALID_CONTEXT);
    if (Allocation* known = find_import(handle.key.inode, &context)) {
      ++known->opened;
      *start = known->start;
      return;
    }
    const auto storage = std::make_shared<Storage>(handle.key);
    const std::size_t bytes = storage->file->bytes();
    require(!maps_another_size_at(handle.place, bytes), CUDA_ERROR_ALREADY_MAPPED);
    *start = storage->start();
    Allocation& added = add_allocation({Origin::imported, *start, bytes, ordinal, &context, storage});
    added.place = handle.place;
    added.exporter = handle.key.process;
  });
}

FERRY_SIM_EXPORT CUresult cuIpcCloseMemHandle(CUdeviceptr start) {
  return entry(__func__, [&] {
    check_unsafe_call();
    if (--allocation_at(start, {Origin::imported}).opened == 0) free_now(start, {Origin::imported});
  });
}

// Not the driver's. It lets a test's stand-in for a GPU-aware MPI reach device memory.
FERRY_SIM_EXPORT void* cuSimHostAddress(const void* address) {
  const std::lock_guard lock(mutex());
  const Allocation* found = find_allocation(address_of(address));
  return found == nullptr || found->on_host() ? const_cast<void*>(address)
                                              : translate(address_of(address), 1, CUDA_ERROR_INVALID_VALUE);
}

}  // namespace ferry::sim
