// What the simulator offers to tests, beyond the driver's calls.
#pragma once
#include <string>

namespace test {

bool on_simulator();

// Each driver call of any thread starts by giving its name to `hook`, unless that is null. The calls that
// the simulated runtime makes for the test itself do not.
void set_driver_hook(void (*hook)(const char* call));

// While one lives, this thread's driver calls are the test's own, which never fail on demand.
class OwnDriverCalls {
 public:
  OwnDriverCalls();
  OwnDriverCalls(const OwnDriverCalls&) = delete;
  OwnDriverCalls& operator=(const OwnDriverCalls&) = delete;
  ~OwnDriverCalls();
};

// While the GPU is full, no kernel starts.
void fill_gpu(bool full);

// While its memory is full, the calls that need some fail, but for those of the runtime.
void fill_gpu_memory(bool full);

// Whether FERRY_SIM_FAIL has made that driver call fail in this process.
bool has_failed(const std::string& call);

}  // namespace test
