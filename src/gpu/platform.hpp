// What can be asked about the GPUs without initialising the driver, which would fix
// the visible devices before the application has chosen its GPU.
#pragma once
#include <atomic>
#include "gpu/device.hpp"
#include "support/settings.hpp"
#include "support/vendor.hpp"

namespace ferry::gpu {

inline bool driver_installed() { return device().load(); }
// False until the application has initialised the driver. Until then no address is on a GPU.
bool ask_if_driver_in_use();
inline constinit std::atomic<bool> driver_seen_ready{false};  // it also publishes the driver's functions
inline bool driver_in_use() {
  return driver_seen_ready.load(std::memory_order_acquire) || ask_if_driver_in_use();
}
// Whether this process could use a GPU now. Before the driver is in use, it asks a child process:
// the ferry command, which answers `probe_option` with "yes" or "no".
bool gpu_available();
inline constexpr const char* probe_option = "--internal-probe";
// The same question, at the price of initialising the driver.
inline bool initialize_and_find_gpu() { return driver_installed() && device().initialize(); }

// On an AMD GPU, nothing polls memory that the other side writes unless kernels may wait.
inline bool polling_is_withheld() {
  static const bool is_withheld = vendor().is_hip && settings().kernel_wait.count() == 0;
  return is_withheld;
}

}  // namespace ferry::gpu
