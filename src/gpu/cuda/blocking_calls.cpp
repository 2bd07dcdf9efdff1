#include <bit>

#include "gpu/cuda/driver.hpp"

asm(".pushsection .rodata\n"
    ".balign 16\n"
    ".globl ferry_fatbin\n"
    ".hidden ferry_fatbin\n"
    "ferry_fatbin:\n"
    ".incbin \"" FERRY_FATBIN
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char ferry_fatbin[];

namespace ferry::gpu::cuda {
namespace {

class CudaBlockingCalls final : public BlockingCalls {
  void free(Address start) noexcept override { driver.cuMemFree(start); }
  void close_ipc(Address start) noexcept override { driver.cuIpcCloseMemHandle(start); }

  Address allocate(std::size_t bytes, const char* what) override {
    CUdeviceptr start = 0;
    check(driver.cuMemAlloc(&start, bytes), what, Fault::memory);
    return start;
  }

  void pin(Address start, std::size_t bytes) override {
    constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    const CUresult result = driver.cuMemHostRegister(pointer_to(start), bytes, flags);
    if (result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
      check(result, "pinning host memory", Fault::memory);
  }

  Address map_flag(Address start, std::size_t bytes) noexcept override {
    if (driver.cuMemHostRegister(pointer_to(start), bytes, CU_MEMHOSTREGISTER_DEVICEMAP) != CUDA_SUCCESS)
      return 0;
    CUdeviceptr on_gpu = 0;
    return driver.cuMemHostGetDevicePointer(&on_gpu, pointer_to(start), 0) == CUDA_SUCCESS ? on_gpu : 0;
  }

  Address open_ipc(const IpcHandle& handle) override {
    CUdeviceptr start = 0;
    const CUresult result = driver.cuIpcOpenMemHandle(&start, std::bit_cast<CUipcMemHandle>(handle),
                                                      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result == CUDA_ERROR_ALREADY_MAPPED) return 0;
    check(result, "mapping a peer's GPU memory");
    return start;
  }

  StreamHandle* create_stream(bool urgent) override {
    int least = 0, priority = 0;
    if (urgent) driver.cuCtxGetStreamPriorityRange(&least, &priority);
    return reinterpret_cast<StreamHandle*>(
        result_of("creating a stream", driver.cuStreamCreateWithPriority, CU_STREAM_NON_BLOCKING, priority));
  }

  void load_kernels(std::span<const char* const> names, std::span<KernelHandle*> kernels) override {
    constexpr const char* what = "loading Ferry's kernels";
    CUmodule module = result_of(what, driver.cuModuleLoadData, ferry_fatbin);
    for (std::size_t i = 0; i < names.size(); ++i) {
      CUfunction function = result_of(what, driver.cuModuleGetFunction, module, names[i]);
      // Asking about a kernel ends its lazy loading.
      result_of(what, driver.cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
      kernels[i] = reinterpret_cast<KernelHandle*>(function);
    }
  }
};

}  // namespace

BlockingCalls& blocking_calls() {
  static constinit CudaBlockingCalls instance;
  return instance;
}

}  // namespace ferry::gpu::cuda
