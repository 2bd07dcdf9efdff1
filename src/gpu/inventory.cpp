#include "gpu/inventory.hpp"

namespace ferry::gpu {

DeviceBytes::DeviceBytes(const std::string& contents) : memory_(contents.size()), bytes_(contents.size()) {
  device().inspector().copy_and_wait(address_of(contents.data()), memory_.start(), bytes_);
}

std::string DeviceBytes::download() const {
  std::string contents(bytes_, '\0');
  device().inspector().copy_and_wait(memory_.start(), address_of(contents.data()), bytes_);
  return contents;
}

}  // namespace ferry::gpu
