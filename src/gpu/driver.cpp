#include "gpu/driver.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "support/error.hpp"
#include "support/log.hpp"

namespace ferry::gpu {

constinit Driver driver_calls;

namespace {

template <class Call>
void bind(void* library, const char* name, Call& call, const char*& missing) {
  call = reinterpret_cast<Call>(dlsym(library, name));
  if (call == nullptr) missing = name;
}

const Driver* open_driver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  Driver& calls = driver_calls;
  const char* missing = nullptr;
#define FERRY_QUOTE(name) #name
#define FERRY_BIND(name) bind(library, FERRY_QUOTE(name), calls.name, missing);
  FERRY_DRIVER_CALLS(FERRY_BIND)
  if (missing != nullptr) {
    say(fmt::format("GPU buffers will not work: the CUDA driver lacks {}; it must support CUDA 12", missing));
    return nullptr;
  }
  int count = 0;
  return calls.cuDeviceGetCount(&count) == CUDA_ERROR_STUB_LIBRARY ? nullptr : &calls;
}

}  // namespace

const Driver* load_driver() {
  static const Driver* const loaded = open_driver();
  return loaded;
}

std::string describe(CUresult result, const char* what) {
  const char* name = nullptr;
  if (driver().cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown CUDA error";
  return fmt::format("{} failed with {}", what, name);
}

void check(CUresult result, const char* what) {
  if (result != CUDA_SUCCESS) throw Error(Fault::device, describe(result, what));
}

}  // namespace ferry::gpu
