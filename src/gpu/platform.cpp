#include "gpu/platform.hpp"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>

#include "support/process.hpp"

namespace ferry::gpu {
namespace cuda {
Device& backend();
}
namespace hip {
Device& backend();
}
namespace {

std::filesystem::path ferry_command() {
  Dl_info library{};
  if (dladdr(&probe_option, &library) == 0) return {};
  std::error_code missing;
  return std::filesystem::canonical(library.dli_fname, missing).parent_path().parent_path() / "bin" / "ferry";
}

}  // namespace

Device& device() {
  static Device& chosen = vendor().is_hip ? hip::backend() : cuda::backend();
  return chosen;
}

bool ask_if_driver_in_use() {
  const Device::State state = driver_installed() ? device().state() : Device::State::unused;
  if (state == Device::State::ready) driver_seen_ready = true;
  // After a failure there may be GPU memory about, so addresses must be looked at.
  return state != Device::State::unused;
}

bool gpu_available() {
  if (driver_installed() && !driver_in_use()) {
    const std::string answer = output_of({ferry_command(), probe_option});
    if (answer == "yes" || answer == "no") return answer == "yes";
  }
  return initialize_and_find_gpu();
}

}  // namespace ferry::gpu
