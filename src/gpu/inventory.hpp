// The GPUs as Ferry's tools see them. All of this initialises the driver, so the library must not call it.
#pragma once
#include <string>
#include <vector>

#include "gpu/allocation.hpp"

namespace ferry::gpu {

struct DeviceFacts {
  std::string name, uuid, pci;  // the PCI address as sysfs spells it
  bool dma_buf = false;         // a network card can be given its memory without a peer-memory module
  std::vector<int> peers;       // the devices whose memory it can access
  bool under_mps = false;
};

struct Inventory {
  std::string driver;   // the API version that it supports; empty if there is none
  std::string failure;  // why a driver shows no device
  std::vector<DeviceFacts> devices;
};

// The tools' part of the device interface. All but the first throw if the driver refuses.
class Inspector {
 public:
  virtual Inventory take_inventory() = 0;
  // Makes device 0's primary context current, for good.
  virtual void use_first_device() = 0;
  virtual void try_pinning(std::size_t bytes) = 0;
  virtual void copy_and_wait(Address from, Address to, std::size_t bytes) = 0;
};

inline Inventory take_inventory() { return device().inspector().take_inventory(); }
inline void use_first_device() { device().inspector().use_first_device(); }
inline void try_pinning(std::size_t bytes) { device().inspector().try_pinning(bytes); }

// Ordinary GPU memory, in the current context. Its copies are over when they return.
class DeviceBytes {
 public:
  explicit DeviceBytes(const std::string& contents) : memory_(contents.size()), bytes_(contents.size()) {
    device().inspector().copy_and_wait(address_of(contents.data()), memory_.start(), bytes_);
  }
  void* pointer() const { return pointer_to(memory_.start()); }
  std::string download() const {
    std::string contents(bytes_, '\0');
    device().inspector().copy_and_wait(memory_.start(), address_of(contents.data()), bytes_);
    return contents;
  }

 private:
  Allocation memory_;
  std::size_t bytes_;
};

}  // namespace ferry::gpu
