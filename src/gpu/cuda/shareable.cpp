#include "gpu/cuda/shareable.hpp"

#include "gpu/cuda/driver.hpp"

namespace ferry::gpu::cuda {
namespace {

constexpr CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr const char *exporting = "sharing GPU memory", *importing = "mapping a peer's GPU memory";

template <class Value>
Value attribute_at(Address address, CUpointer_attribute name) noexcept {
  Value value{};
  void* out = static_cast<void*>(&value);
  return driver.cuPointerGetAttributes(1, &name, &out, address) == CUDA_SUCCESS ? value : Value{};
}

CUmemoryPool pool_of(Address address) {
  return attribute_at<CUmemoryPool>(address, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
}

void* as_handle(const Descriptor& descriptor) { return pointer_to(narrow<Address>(descriptor.get())); }

CUmemAccessDesc access_for_own_gpu() {
  return {{CU_MEM_LOCATION_TYPE_DEVICE, result_of(importing, driver.cuCtxGetDevice)},
          CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
}

// The mapping keeps the part.
void map_part(Address start, const SizedDescriptor& part) {
  const CUmemGenericAllocationHandle handle =
      result_of(importing, driver.cuMemImportFromShareableHandle, as_handle(*part.descriptor), by_descriptor);
  const CUresult result = driver.cuMemMap(start, part.bytes, 0, handle, 0);
  driver.cuMemRelease(handle);
  check(result, importing);
}

}  // namespace

// A peer's import of a pool's allocation would have to end before the owner frees that, and so could not be
// kept. One for each message takes longer than a second copy.
ExportKind ShareableCalls::export_kind_of(Address address) noexcept {
  if ((attribute_at<std::uint64_t>(address, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) & by_descriptor) == 0)
    return ExportKind::none;
  return pool_of(address) != nullptr ? ExportKind::none : ExportKind::virtual_memory;
}

MappedPart ShareableCalls::part_at(Address address) {
  CUdeviceptr start = 0;
  std::size_t bytes = 0;
  check(driver.cuMemGetAddressRange(&start, &bytes, address), exporting);
  return {start, bytes, attribute_at<std::uint64_t>(address, CU_POINTER_ATTRIBUTE_BUFFER_ID)};
}

Descriptor ShareableCalls::export_part(Address start) {
  const CUmemGenericAllocationHandle handle =
      result_of(exporting, driver.cuMemRetainAllocationHandle, static_cast<void*>(pointer_to(start)));
  int number = -1;
  const CUresult result = driver.cuMemExportToShareableHandle(&number, handle, by_descriptor, 0);
  driver.cuMemRelease(handle);
  check(result, exporting);
  return Descriptor(number);
}

Address ShareableCalls::open_parts(std::size_t bytes,
                                   const std::function<SizedDescriptor(std::size_t)>& part_at) {
  CUdeviceptr start = 0;
  check(driver.cuMemAddressReserve(&start, bytes, 0, 0, 0), importing);
  std::size_t mapped = 0;
  try {
    while (mapped < bytes) {
      const SizedDescriptor part = part_at(mapped);
      map_part(start + mapped, part);
      mapped += part.bytes;
    }
    const CUmemAccessDesc access = access_for_own_gpu();
    check(driver.cuMemSetAccess(start, bytes, &access, 1), importing);
  } catch (...) {
    if (mapped > 0) driver.cuMemUnmap(start, mapped);
    driver.cuMemAddressFree(start, bytes);
    throw;
  }
  return start;
}

void ShareableCalls::close_parts(Address start, std::size_t bytes) noexcept {
  if (driver.cuMemUnmap(start, bytes) == CUDA_SUCCESS) driver.cuMemAddressFree(start, bytes);
}

}  // namespace ferry::gpu::cuda
