#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <stdexcept>

#include "gpu.hpp"

extern "C" const char bench_fatbin[];
asm(".pushsection .rodata\n.balign 16\nbench_fatbin: .incbin \"" FERRY_FATBIN "\"\n.popsection");

namespace ferry::bench {
namespace {

void* driver_library() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error("there is no CUDA driver (libcuda.so.1)");
  return library;
}

void* driver_call(void* library, const char* name) {
  void* const call = dlsym(library, name);
  if (call == nullptr) throw std::runtime_error(std::string("the CUDA driver lacks ") + name);
  return call;
}

CUdeviceptr address_of(const std::byte* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// cuda.h maps each name to the version of the call that it declares.
#define FERRY_QUOTE(name) #name
#define FERRY_BOUND(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(driver_call(library, FERRY_QUOTE(name)))

struct CudaCalls {
  void* library = driver_library();
  FERRY_BOUND(cuInit);
  FERRY_BOUND(cuGetErrorName);
  FERRY_BOUND(cuDeviceGet);
  FERRY_BOUND(cuDeviceGetCount);
  FERRY_BOUND(cuDeviceGetName);
  FERRY_BOUND(cuDevicePrimaryCtxRetain);
  FERRY_BOUND(cuCtxSetCurrent);
  FERRY_BOUND(cuMemAlloc);
  FERRY_BOUND(cuMemAllocManaged);
  FERRY_BOUND(cuMemFree);
  FERRY_BOUND(cuMemHostAlloc);
  FERRY_BOUND(cuMemFreeHost);
  FERRY_BOUND(cuMemcpyAsync);
  FERRY_BOUND(cuMemcpy2DAsync);
  FERRY_BOUND(cuStreamSynchronize);
  FERRY_BOUND(cuModuleLoadData);
  FERRY_BOUND(cuModuleGetFunction);
  FERRY_BOUND(cuLaunchKernel);
  mutable CUfunction add = nullptr;  // loaded at its first use, since most tests run no kernel

  void check(CUresult result, const char* what) const {
    if (result == CUDA_SUCCESS) return;
    const char* name = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown CUDA error";
    throw std::runtime_error(std::string(what) + " failed with " + name);
  }
};

class CudaDriver final : public Driver {
 public:
  explicit CudaDriver(int number) {
    int count = 0;
    cuda_.check(cuda_.cuInit(0), "cuInit");
    cuda_.check(cuda_.cuDeviceGetCount(&count), "cuDeviceGetCount");
    if (count == 0) throw std::runtime_error("the CUDA driver shows no GPU");
    cuda_.check(cuda_.cuDeviceGet(&device_, number % count), "cuDeviceGet");
    CUcontext context = nullptr;
    cuda_.check(cuda_.cuDevicePrimaryCtxRetain(&context, device_), "cuDevicePrimaryCtxRetain");
    cuda_.check(cuda_.cuCtxSetCurrent(context), "cuCtxSetCurrent");
  }

  std::string name() const override {
    std::array<char, 256> name{};
    cuda_.check(cuda_.cuDeviceGetName(name.data(), name.size() - 1, device_), "cuDeviceGetName");
    return name.data();
  }

  std::shared_ptr<std::byte> allocate(Memory memory, std::size_t bytes) const override {
    const std::string what = "allocating " + std::to_string(bytes) + " bytes";
    if (memory == Memory::host) {
      void* pinned = nullptr;
      cuda_.check(cuda_.cuMemHostAlloc(&pinned, bytes, 0), what.c_str());
      return {static_cast<std::byte*>(pinned), cuda_.cuMemFreeHost};
    }
    CUdeviceptr address = 0;
    cuda_.check(memory == Memory::device ? cuda_.cuMemAlloc(&address, bytes)
                                         : cuda_.cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL),
                what.c_str());
    return {reinterpret_cast<std::byte*>(address),
            [release = cuda_.cuMemFree](std::byte* data) { release(address_of(data)); }};
  }

  void copy(const Rows& rows) const override {
    if (rows.count == 1)
      return cuda_.check(cuda_.cuMemcpyAsync(address_of(rows.to), address_of(rows.from), rows.width, nullptr),
                         "a copy");
    CUDA_MEMCPY2D copy{};
    copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    copy.srcDevice = address_of(rows.from);
    copy.srcPitch = rows.from_pitch;
    copy.dstDevice = address_of(rows.to);
    copy.dstPitch = rows.to_pitch;
    copy.WidthInBytes = rows.width;
    copy.Height = rows.count;
    cuda_.check(cuda_.cuMemcpy2DAsync(&copy, nullptr), "a copy");
  }

  void launch_add(unsigned blocks, unsigned threads, void* job) const override {
    if (cuda_.add == nullptr) {
      CUmodule module = nullptr;
      cuda_.check(cuda_.cuModuleLoadData(&module, bench_fatbin), "loading the kernel");
      cuda_.check(cuda_.cuModuleGetFunction(&cuda_.add, module, "bench_add"), "finding the kernel");
    }
    cuda_.check(cuda_.cuLaunchKernel(cuda_.add, blocks, 1, 1, threads, 1, 1, 0, nullptr, &job, nullptr),
                "launching the kernel");
  }

  void synchronize() const override {
    cuda_.check(cuda_.cuStreamSynchronize(nullptr), "waiting for the GPU");
  }

 private:
  CudaCalls cuda_;
  int device_ = 0;
};

}  // namespace

std::unique_ptr<const Driver> cuda_driver(int number) { return std::make_unique<CudaDriver>(number); }

}  // namespace ferry::bench
