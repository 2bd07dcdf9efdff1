#include "gpu.hpp"

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <stdexcept>

#include "add_kernel.hpp"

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

CUDA_MEMCPY2D copy_of_rows(std::byte* to, std::size_t to_pitch, const std::byte* from, std::size_t from_pitch,
                           const Region& region) {
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = address_of(from);
  copy.srcPitch = from_pitch;
  copy.dstDevice = address_of(to);
  copy.dstPitch = to_pitch;
  copy.WidthInBytes = region.width;
  copy.Height = region.rows;
  return copy;
}

}  // namespace

// cuda.h maps each name to the version of the call that it declares.
#define FERRY_QUOTE(name) #name
#define FERRY_BOUND(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(driver_call(library, FERRY_QUOTE(name)))

struct Gpu::Driver {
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

  void copy(const CUDA_MEMCPY2D& rows) const {
    if (rows.WidthInBytes == 0) return;
    check(rows.Height == 1 ? cuMemcpyAsync(rows.dstDevice, rows.srcDevice, rows.WidthInBytes, nullptr)
                           : cuMemcpy2DAsync(&rows, nullptr),
          "a copy");
  }
};

Gpu::Gpu(int number) : driver_(std::make_unique<Driver>()) {
  const Driver& cuda = *driver_;
  int count = 0;
  cuda.check(cuda.cuInit(0), "cuInit");
  cuda.check(cuda.cuDeviceGetCount(&count), "cuDeviceGetCount");
  if (count == 0) throw std::runtime_error("the CUDA driver shows no GPU");
  cuda.check(cuda.cuDeviceGet(&device_, number % count), "cuDeviceGet");
  CUcontext context = nullptr;
  cuda.check(cuda.cuDevicePrimaryCtxRetain(&context, device_), "cuDevicePrimaryCtxRetain");
  cuda.check(cuda.cuCtxSetCurrent(context), "cuCtxSetCurrent");
}

Gpu::~Gpu() = default;

std::string Gpu::name() const {
  std::array<char, 256> name{};
  driver_->check(driver_->cuDeviceGetName(name.data(), name.size() - 1, device_), "cuDeviceGetName");
  return name.data();
}

bool Gpu::is_simulated() const { return dlsym(driver_->library, "cuSimHostAddress") != nullptr; }

std::shared_ptr<std::byte> Gpu::allocate(Memory memory, std::size_t bytes) const {
  const Driver& cuda = *driver_;
  const std::string what = "allocating " + std::to_string(bytes) + " bytes";
  if (memory == Memory::host) {
    void* pinned = nullptr;
    cuda.check(cuda.cuMemHostAlloc(&pinned, bytes, 0), what.c_str());
    return {static_cast<std::byte*>(pinned), cuda.cuMemFreeHost};
  }
  CUdeviceptr address = 0;
  cuda.check(memory == Memory::device ? cuda.cuMemAlloc(&address, bytes)
                                      : cuda.cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL),
             what.c_str());
  return {reinterpret_cast<std::byte*>(address),
          [release = cuda.cuMemFree](std::byte* data) { release(address_of(data)); }};
}

void Gpu::download(std::byte* to, const std::byte* base, const Region& region) const {
  driver_->copy(copy_of_rows(to, region.width, base + region.offset, region.pitch, region));
}

void Gpu::upload(std::byte* base, const Region& region, const std::byte* from) const {
  driver_->copy(copy_of_rows(base + region.offset, region.pitch, from, region.width, region));
}

void Gpu::add(std::byte* to, const std::byte* left, const std::byte* right, std::size_t bytes) const {
  const Driver& cuda = *driver_;
  if (cuda.add == nullptr) {
    CUmodule module = nullptr;
    cuda.check(cuda.cuModuleLoadData(&module, bench_fatbin), "loading the kernel");
    cuda.check(cuda.cuModuleGetFunction(&cuda.add, module, "bench_add"), "finding the kernel");
  }
  AddJob job{address_of(to), address_of(left), address_of(right), bytes};
  void* argument = &job;
  const auto blocks = static_cast<unsigned>(bytes / sizeof(float) / gpu::block_threads + 1);
  cuda.check(
      cuda.cuLaunchKernel(cuda.add, blocks, 1, 1, gpu::block_threads, 1, 1, 0, nullptr, &argument, nullptr),
      "launching the kernel");
}

void Gpu::synchronize() const {
  driver_->check(driver_->cuStreamSynchronize(nullptr), "waiting for the GPU");
}

}  // namespace ferry::bench
