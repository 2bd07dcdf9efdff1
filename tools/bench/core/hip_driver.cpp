#include <stdexcept>

#include "gpu.hpp"
#include "gpu/hip/memory.hpp"
#include "gpu/hip/runtime.hpp"

extern "C" const char bench_bundle[];
asm(".pushsection .rodata\n.balign 4096\nbench_bundle: .incbin \"" FERRY_HIP_BUNDLE
    "\"\n.quad 0\n.popsection");

namespace ferry::bench {
namespace {

using namespace gpu::hip;

class HipDriver final : public Driver {
 public:
  explicit HipDriver(int number) {
    if (!load_runtime()) throw std::runtime_error("there is no HIP runtime (libamdhip64, of ROCm 6 or 7)");
    device_ =
        number % result_of("hipGetDeviceCount", runtime.hipGetDeviceCount);  // which fails if there is none
    check(runtime.hipSetDevice(device_), "hipSetDevice");
  }

  std::string name() const override { return name_of(device_); }

  std::shared_ptr<std::byte> allocate(Memory memory, std::size_t bytes) const override {
    void* start = nullptr;
    check(memory == Memory::host     ? runtime.hipHostMalloc(&start, bytes, 0)
          : memory == Memory::device ? runtime.hipMalloc(&start, bytes)
                                     : runtime.hipMallocManaged(&start, bytes, attach_globally),
          ("allocating " + std::to_string(bytes) + " bytes").c_str());
    return {static_cast<std::byte*>(start), memory == Memory::host ? runtime.hipHostFree : runtime.hipFree};
  }

  void copy(const Rows& rows) const override {
    check(rows.count == 1
              ? runtime.hipMemcpyAsync(rows.to, rows.from, rows.width, copy_by_addresses, nullptr)
              : runtime.hipMemcpy2DAsync(rows.to, rows.to_pitch, rows.from, rows.from_pitch, rows.width,
                                         rows.count, direction_of(rows.to, rows.from), nullptr),
          "a copy");
  }

  void launch_add(unsigned blocks, unsigned threads, void* job) const override {
    if (bench_bundle[0] == 0) throw std::runtime_error("Ferry was built without a compiler for AMD GPUs");
    if (add_ == nullptr) {
      Module* const module = result_of("loading the kernel", runtime.hipModuleLoadData, bench_bundle);
      add_ = result_of("finding the kernel", runtime.hipModuleGetFunction, module, "bench_add");
    }
    check(runtime.hipModuleLaunchKernel(add_, blocks, 1, 1, threads, 1, 1, 0, nullptr, &job, nullptr),
          "launching the kernel");
  }

  void synchronize() const override { check(runtime.hipStreamSynchronize(nullptr), "waiting for the GPU"); }

 private:
  int device_ = 0;
  mutable gpu::KernelHandle* add_ = nullptr;
};

}  // namespace

std::unique_ptr<const Driver> hip_driver(int number) { return std::make_unique<HipDriver>(number); }

}  // namespace ferry::bench
