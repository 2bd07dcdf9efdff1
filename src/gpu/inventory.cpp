#include "gpu/inventory.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>

#include "gpu/driver.hpp"
#include "support/error.hpp"
#include "support/mapping.hpp"
#include "support/numbers.hpp"
#include "support/text.hpp"

namespace ferry::gpu {
namespace {

// For calls that only the tools need, so that the library does not ask a driver for them.
template <class Call>
Call* tool_call(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const call = library == nullptr ? nullptr : dlsym(library, name);
  if (call == nullptr) throw Error(Fault::device, fmt::format("the CUDA driver lacks {}", name));
  return reinterpret_cast<Call*>(call);
}
#define FERRY_TOOL_CALL(name) tool_call<decltype(::name)>(#name)

std::vector<int> peers_of(CUdevice device, int count) {
  std::vector<int> peers;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice other = 0;
    int can = 0;
    check(driver().cuDeviceGet(&other, ordinal), "finding a GPU");
    if (other != device && FERRY_TOOL_CALL(cuDeviceCanAccessPeer)(&can, device, other) == CUDA_SUCCESS &&
        can != 0)
      peers.push_back(ordinal);
  }
  return peers;
}

// As nvidia-smi spells it.
std::string uuid_text(CUdevice device) {
  CUuuid uuid{};
  check(driver().cuDeviceGetUuid(&uuid, device), "identifying a GPU");
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

DeviceFacts facts_of_device(int ordinal, int count) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, ordinal), "finding a GPU");
  std::array<char, 256> name{};
  std::array<char, 32> pci{};
  int dma_buf = 0;
  // What a virtual GPU does not tell stays empty.
  FERRY_TOOL_CALL(cuDeviceGetName)(name.data(), name.size() - 1, device);
  FERRY_TOOL_CALL(cuDeviceGetPCIBusId)(pci.data(), pci.size() - 1, device);
  driver().cuDeviceGetAttribute(&dma_buf, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, device);
  return {name.data(), uuid_text(device), normalized(pci.data()), dma_buf != 0, peers_of(device, count)};
}

void copy_and_wait(const void* to, const void* from, std::size_t bytes) {
  check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes, nullptr), "copying GPU memory");
  check(FERRY_TOOL_CALL(cuCtxSynchronize)(), "copying GPU memory");
}

}  // namespace

Inventory take_inventory() {
  Inventory inventory;
  if (load_driver() == nullptr) return inventory;
  try {
    int version = 0;
    FERRY_TOOL_CALL(cuDriverGetVersion)(&version);
    inventory.driver = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
    int count = 0;
    check(driver().cuInit(0), "starting the CUDA driver");
    check(driver().cuDeviceGetCount(&count), "counting the GPUs");
    if (count == 0) inventory.failure = "the driver counts none";
    for (int ordinal = 0; ordinal < count; ++ordinal)
      inventory.devices.push_back(facts_of_device(ordinal, count));
  } catch (const Error& error) {
    inventory.failure = error.what();
    inventory.devices.clear();
  }
  return inventory;
}

void use_first_device() {
  if (load_driver() == nullptr) throw Error(Fault::device, "there is no CUDA driver");
  CUdevice device = 0;
  CUcontext context = nullptr;
  check(driver().cuInit(0), "starting the CUDA driver");
  check(driver().cuDeviceGet(&device, 0), "finding a GPU");
  check(driver().cuDevicePrimaryCtxRetain(&context, device), "making a context");
  check(driver().cuCtxPushCurrent(context), "making a context current");
}

void try_pinning(std::size_t bytes) {
  const Mapping memory(bytes);
  void* const start = pointer_to(memory.start());
  check(driver().cuMemHostRegister(start, bytes, CU_MEMHOSTREGISTER_PORTABLE), "pinning host memory");
  FERRY_TOOL_CALL(cuMemHostUnregister)(start);
}

DeviceBytes::DeviceBytes(const std::string& contents) : bytes_(contents.size()) {
  CUdeviceptr start = 0;
  check(driver().cuMemAlloc(&start, bytes_), "allocating GPU memory");
  start_ = pointer_to(start);
  try {
    copy_and_wait(start_, contents.data(), bytes_);
  } catch (const Error&) {
    driver().cuMemFree(start);
    throw;
  }
}

DeviceBytes::~DeviceBytes() { driver().cuMemFree(address_of(start_)); }

std::string DeviceBytes::download() const {
  std::string contents(bytes_, '\0');
  copy_and_wait(contents.data(), start_, bytes_);
  return contents;
}

}  // namespace ferry::gpu
