#include "harness/simulator.hpp"

#include <dlfcn.h>

namespace test {
namespace {

// The tests also run on the real driver, so they cannot link these.
template <class Function>
Function* simulator_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

void change_exemptions(int change) {
  static auto* const exempt = simulator_function<void(int)>("cuSimExempt");
  if (exempt != nullptr) exempt(change);
}

}  // namespace

OwnDriverCalls::OwnDriverCalls() { change_exemptions(1); }
OwnDriverCalls::~OwnDriverCalls() { change_exemptions(-1); }

bool on_simulator() { return simulator_function<void()>("cuSimSetHook") != nullptr; }

void set_driver_hook(void (*hook)(const char* call)) {
  simulator_function<void(decltype(hook))>("cuSimSetHook")(hook);
}

void fill_gpu(bool full) { simulator_function<void(bool)>("cuSimFillGpu")(full); }

void fill_gpu_memory(bool full) { simulator_function<void(bool)>("cuSimFillMemory")(full); }

bool has_failed(const std::string& call) {
  return on_simulator() && simulator_function<bool(const char*)>("cuSimHasFailed")(call.c_str());
}

}  // namespace test
