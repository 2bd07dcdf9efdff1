#include <fmt/format.h>

#include "gpu/hip/runtime.hpp"
#include "gpu/inventory.hpp"
#include "support/mapping.hpp"

namespace ferry::gpu::hip {
namespace {

DeviceFacts facts_of_device(int ordinal, int count) {
  DeviceFacts facts{name_of(ordinal), uuid_of(ordinal), pci_address_of(ordinal), false, {}, true};
  for (int other = 0; other < count; ++other) {
    if (other != ordinal &&
        result_of("asking about peer access", runtime.hipDeviceCanAccessPeer, ordinal, other) != 0)
      facts.peers.push_back(other);
  }
  return facts;
}

class HipInspector final : public Inspector {
  Inventory take_inventory() override {
    Inventory inventory;
    if (!load_runtime()) return inventory;
    int version = 0;
    forgotten(runtime.hipRuntimeGetVersion(&version));
    inventory.driver =
        version == 0 ? "6 or later" : fmt::format("{}.{}", version / 10'000'000, version / 100'000 % 100);
    try {
      const int count = result_of("counting the GPUs", runtime.hipGetDeviceCount);
      for (int ordinal = 0; ordinal < count; ++ordinal)
        inventory.devices.push_back(facts_of_device(ordinal, count));
    } catch (const Error& error) {
      inventory.failure = error.what();
      inventory.devices.clear();
    }
    return inventory;
  }

  void use_first_device() override {
    if (!load_runtime()) throw Error(Fault::device, "there is no HIP runtime");
    check(runtime.hipSetDevice(0), "choosing a GPU");
  }

  void try_pinning(std::size_t bytes) override {
    const Mapping memory(bytes);
    check(runtime.hipHostRegister(pointer_to(memory.start()), bytes, portable_and_mapped),
          "pinning host memory");
    forgotten(runtime.hipHostUnregister(pointer_to(memory.start())));
  }

  void copy_and_wait(Address from, Address to, std::size_t bytes) override {
    check(runtime.hipMemcpyAsync(pointer_to(to), pointer_to(from), bytes, copy_by_addresses, nullptr),
          "copying GPU memory");
    check(runtime.hipDeviceSynchronize(), "copying GPU memory");
  }
};

}  // namespace

Inspector& inspector() {
  static constinit HipInspector instance;
  return instance;
}

}  // namespace ferry::gpu::hip
