// The GPUs as Ferry's tools see them. All of this initialises the driver, so the library must not call it.
#pragma once
#include <cstddef>
#include <string>
#include <vector>

namespace ferry::gpu {

struct DeviceFacts {
  std::string name, uuid, pci;  // the PCI address as sysfs spells it
  bool dma_buf = false;         // a network card can be given its memory without a peer-memory module
  std::vector<int> peers;       // the devices whose memory it can access
};

struct Inventory {
  std::string driver;   // the CUDA version that it supports; empty if there is none
  std::string failure;  // why a driver shows no device
  std::vector<DeviceFacts> devices;
};

Inventory take_inventory();

// Makes device 0's primary context current, for good. It and the rest throw if the driver refuses.
void use_first_device();
void try_pinning(std::size_t bytes);

// Memory as from cudaMalloc, in the current context. Its copies are over when they return.
class DeviceBytes {
 public:
  explicit DeviceBytes(const std::string& contents);
  DeviceBytes(const DeviceBytes&) = delete;
  DeviceBytes& operator=(const DeviceBytes&) = delete;
  ~DeviceBytes();

  void* pointer() const { return start_; }
  std::string download() const;

 private:
  void* start_ = nullptr;
  std::size_t bytes_;
};

}  // namespace ferry::gpu
