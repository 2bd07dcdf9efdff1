// What every simulated driver call shares: one lock, result codes, and failures on demand.
#pragma once
#include <cuda.h>

#include <mutex>

#include "support/error.hpp"

#define FERRY_SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace ferry::sim {

struct Failure {
  CUresult result;
};

inline void require(bool holds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Failure{otherwise};
}

std::mutex& mutex();

void initialize();
// Devices as CUDA_VISIBLE_DEVICES showed them at cuInit.
int device_count();
int physical_device(int ordinal);

// Tells the function that cuSimSetHook was given. Call it without the lock, since that function may wait.
void run_hook(const char* call);

// For a thread that runs only callbacks, which may not call the driver.
void prohibit_calls_from_this_thread();

// Throws before cuInit, on such a thread, and when FERRY_SIM_FAIL says that this call fails.
void admit(const char* call);

// While one lives, this thread's calls do not count for FERRY_SIM_FAIL or the hook. The runtime uses it,
// so that a test program's own calls keep working.
class Exempt {
 public:
  Exempt();
  Exempt(const Exempt&) = delete;
  Exempt& operator=(const Exempt&) = delete;
  ~Exempt();
};

template <class Body>
CUresult entry(const char* call, const Body& body) noexcept {
  run_hook(call);
  const std::lock_guard lock(mutex());
  try {
    admit(call);
    body();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.result;
  } catch (...) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

}  // namespace ferry::sim
