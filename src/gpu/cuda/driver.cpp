#include "gpu/cuda/driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "support/log.hpp"

namespace ferry::gpu::cuda {
namespace {

template <class... Parameters>
bool bind(void* library, const char* name, CUresult (*&call)(Parameters...)) {
  void* const found = dlsym(library, name);
  call = reinterpret_cast<CUresult (*)(Parameters...)>(found);
  if (found == nullptr) call = [](Parameters...) { return CUDA_ERROR_NOT_SUPPORTED; };
  return found != nullptr;
}

bool open_driver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return false;
  const char* missing = nullptr;
#define FERRY_QUOTE(name) #name
#define FERRY_BIND(name) bind(library, FERRY_QUOTE(name), driver.name);
#define FERRY_REQUIRE(name) \
  if (!bind(library, FERRY_QUOTE(name), driver.name)) missing = FERRY_QUOTE(name);
  FERRY_ESSENTIAL_DRIVER_CALLS(FERRY_REQUIRE)
  FERRY_OPTIONAL_DRIVER_CALLS(FERRY_BIND)
  if (missing != nullptr) {
    say(fmt::format("GPU buffers will not work: the CUDA driver lacks {}; it must support CUDA 12", missing));
    return false;
  }
  int count = 0;
  return driver.cuDeviceGetCount(&count) != CUDA_ERROR_STUB_LIBRARY;
}

}  // namespace

bool load_driver() {
  static const bool loaded = open_driver();
  return loaded;
}

void check(CUresult result, const char* what, Fault fault) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  if (driver.cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown CUDA error";
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? Fault::memory : fault,
              fmt::format("{} failed with {}", what, name));
}

std::string uuid_text(CUdevice device) {
  const CUuuid uuid = result_of("identifying a GPU", driver.cuDeviceGetUuid_v2, device);
  std::string text = "GPU";
  for (std::size_t i = 0; i < sizeof uuid.bytes; ++i) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

int attribute_of(CUdevice gpu, CUdevice_attribute name) {
  int value = 0;
  return driver.cuDeviceGetAttribute(&value, name, gpu) == CUDA_SUCCESS ? value : 0;
}

}  // namespace ferry::gpu::cuda
