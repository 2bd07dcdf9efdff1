#include <dlfcn.h>
#include <fmt/format.h>

#include "gpu/cuda/driver.hpp"
#include "gpu/inventory.hpp"
#include "support/mapping.hpp"
#include "support/text.hpp"

namespace ferry::gpu::cuda {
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
    const CUdevice other = result_of("finding a GPU", driver.cuDeviceGet, ordinal);
    int can = 0;
    if (other != device && driver.cuDeviceCanAccessPeer(&can, device, other) == CUDA_SUCCESS && can != 0)
      peers.push_back(ordinal);
  }
  return peers;
}

DeviceFacts facts_of_device(int ordinal, int count) {
  const CUdevice device = result_of("finding a GPU", driver.cuDeviceGet, ordinal);
  std::array<char, 256> name{};
  std::array<char, 32> pci{};
  // What a virtual GPU does not tell stays empty.
  FERRY_TOOL_CALL(cuDeviceGetName)(name.data(), name.size() - 1, device);
  FERRY_TOOL_CALL(cuDeviceGetPCIBusId)(pci.data(), pci.size() - 1, device);
  const bool dma_buf = has_attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
  return {name.data(), uuid_text(device),       normalized(pci.data()),
          dma_buf,     peers_of(device, count), has_mps(device)};
}

class CudaInspector final : public Inspector {
  Inventory take_inventory() override {
    Inventory inventory;
    if (!load_driver()) return inventory;
    try {
      int version = 0;
      FERRY_TOOL_CALL(cuDriverGetVersion)(&version);
      inventory.driver = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
      check(driver.cuInit(0), "starting the CUDA driver");
      const int count = result_of("counting the GPUs", driver.cuDeviceGetCount);
      if (count == 0) inventory.failure = "the driver counts none";
      for (int ordinal = 0; ordinal < count; ++ordinal)
        inventory.devices.push_back(facts_of_device(ordinal, count));
    } catch (const Error& error) {
      inventory.failure = error.what();
      inventory.devices.clear();
    }
    return inventory;
  }

  void use_first_device() override {
    if (!load_driver()) throw Error(Fault::device, "there is no CUDA driver");
    check(driver.cuInit(0), "starting the CUDA driver");
    const CUdevice device = result_of("finding a GPU", driver.cuDeviceGet, 0);
    CUcontext context = result_of("making a context", driver.cuDevicePrimaryCtxRetain, device);
    check(driver.cuCtxPushCurrent(context), "making a context current");
  }

  void try_pinning(std::size_t bytes) override {
    const Mapping memory(bytes);
    void* const start = pointer_to(memory.start());
    check(driver.cuMemHostRegister(start, bytes, CU_MEMHOSTREGISTER_PORTABLE), "pinning host memory");
    FERRY_TOOL_CALL(cuMemHostUnregister)(start);
  }

  void copy_and_wait(Address from, Address to, std::size_t bytes) override {
    check(driver.cuMemcpyAsync(to, from, bytes, nullptr), "copying GPU memory");
    check(FERRY_TOOL_CALL(cuCtxSynchronize)(), "copying GPU memory");
  }
};

}  // namespace

Inspector& inspector() {
  static constinit CudaInspector instance;
  return instance;
}

}  // namespace ferry::gpu::cuda
