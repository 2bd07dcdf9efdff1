#include "gpu/platform.hpp"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>

#include "gpu/driver.hpp"
#include "support/process.hpp"

namespace ferry::gpu {
namespace {

std::filesystem::path ferry_command() {
  Dl_info library{};
  if (dladdr(&probe_option, &library) == 0) return {};
  std::error_code missing;
  return std::filesystem::canonical(library.dli_fname, missing).parent_path().parent_path() / "bin" / "ferry";
}

}  // namespace

bool driver_installed() { return load_driver() != nullptr; }

bool driver_in_use() {
  static std::atomic<bool> seen{false};
  if (seen.load(std::memory_order_relaxed)) return true;
  int count = 0;
  const CUresult result = driver_installed() ? driver().cuDeviceGetCount(&count) : CUDA_ERROR_NO_DEVICE;
  if (result == CUDA_SUCCESS) seen = true;
  // After any other failure there may be GPU memory about, so addresses must be looked at.
  return result != CUDA_ERROR_NOT_INITIALIZED && result != CUDA_ERROR_NO_DEVICE;
}

bool initialize_and_find_gpu() {
  int count = 0;
  return driver_installed() && driver().cuInit(0) == CUDA_SUCCESS &&
         driver().cuDeviceGetCount(&count) == CUDA_SUCCESS && count > 0;
}

bool gpu_available() {
  if (driver_installed() && !driver_in_use()) {
    const std::string answer = output_of({ferry_command(), probe_option});
    if (answer == "yes" || answer == "no") return answer == "yes";
  }
  return initialize_and_find_gpu();
}

void ignore_graph_captures() {
  auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver().cuThreadExchangeStreamCaptureMode(&mode);
}

}  // namespace ferry::gpu
