#include "harness/full_gpu.hpp"

#include <chrono>
#include <thread>

#include "harness/array.hpp"
#include "harness/simulator.hpp"

namespace test {
namespace {

constexpr const char* spin_source = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 words) {
  .reg .u64 %at, %end, %now;
  .reg .u32 %released, %thread;
  .reg .pred %yes;
  ld.param.u64 %at, [words];
  mov.u32 %thread, %tid.x;
  setp.ne.u32 %yes, %thread, 0;
  @%yes bra MEET;
  mov.u64 %end, %globaltimer;
  add.u64 %end, %end, 3000000000;
LOOK:
  nanosleep.u32 20000;
  ld.volatile.u32 %released, [%at];
  setp.ne.u32 %yes, %released, 0;
  @%yes bra MEET;
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %yes, %now, %end;
  @%yes bra LOOK;
  st.volatile.u32 [%at+4], 1;
MEET:
  barrier.sync 0;
  ret;
})";

CUfunction load_spin() {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  must(cuModuleLoadData(&module, spin_source));
  must(cuModuleGetFunction(&function, module, "spin"));
  return function;
}

}  // namespace

FullGpu::FullGpu() {
  if (on_simulator()) return;
  spin_ = load_spin();
  must(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  void* words = nullptr;
  must(cudaMallocHost(&words, 2 * sizeof(unsigned)));
  words_ = static_cast<unsigned*>(std::memset(words, 0, 2 * sizeof(unsigned)));
}

FullGpu::~FullGpu() {
  release();
  if (on_simulator()) return;
  must(cudaFreeHost(const_cast<unsigned*>(words_)));
  must(cuStreamDestroy(stream_));
}

void FullGpu::fill() {
  if (on_simulator()) return fill_gpu(true);
  constexpr int threads = 512;
  int processors = 0;
  int room = 0;
  must(cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  must(cuDeviceGetAttribute(&room, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 0));
  void* argument = static_cast<void*>(&words_);
  must(cuLaunchKernel(spin_, static_cast<unsigned>(processors * room / threads), 1, 1, threads, 1, 1, 0,
                      stream_, &argument, nullptr));
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

bool FullGpu::release() {
  if (on_simulator()) return fill_gpu(false), true;
  words_[0] = 1;
  must(cuStreamSynchronize(stream_));
  return words_[1] == 0;
}

}  // namespace test
