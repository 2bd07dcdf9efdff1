// The CUDA driver, bound at run time. Only src/gpu/cuda includes this header.
#pragma once
#include <cuda.h>

#include "gpu/device.hpp"

// Every driver since CUDA 11.3 has it, but only the headers before 13 declare it.
#if CUDA_VERSION >= 13000
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                              const CUgraphNode**, size_t*);
#endif

namespace ferry::gpu::cuda {

// cuda.h maps each name to the version of the call that it declares. CUDA 12.0 has them all. Where a driver
// lacks an optional one, it fails as unsupported, and Ferry takes another route.
// clang-format off
#define FERRY_ESSENTIAL_DRIVER_CALLS(X) \
  X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetAttribute) \
  X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
  X(cuCtxGetCurrent) X(cuCtxGetDevice) X(cuCtxGetId) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuCtxGetStreamPriorityRange) X(cuDeviceGetUuid_v2) X(cuPointerGetAttributes) X(cuMemcpyAsync) \
  X(cuMemcpy2DAsync) X(cuMemcpyPeerAsync) X(cuStreamCreateWithPriority) X(cuStreamDestroy) X(cuStreamGetCtx) \
  X(cuStreamQuery) X(cuStreamWaitEvent) X(cuStreamGetCaptureInfo_v2) X(cuThreadExchangeStreamCaptureMode) \
  X(cuEventCreate) X(cuEventRecord) X(cuEventQuery)
#define FERRY_OPTIONAL_DRIVER_CALLS(X) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostRegister) X(cuMemHostGetDevicePointer) X(cuDeviceCanAccessPeer) \
  X(cuIpcGetMemHandle) X(cuIpcOpenMemHandle) X(cuIpcCloseMemHandle) X(cuModuleLoadData) X(cuModuleUnload) \
  X(cuModuleGetFunction) X(cuFuncGetAttribute) X(cuLaunchKernel) X(cuStreamWriteValue64) X(cuStreamBatchMemOp) \
  X(cuUserObjectCreate) X(cuUserObjectRelease) X(cuGraphRetainUserObject) X(cuMemGetAddressRange) \
  X(cuMemRetainAllocationHandle) X(cuMemRelease) X(cuMemExportToShareableHandle) \
  X(cuMemImportFromShareableHandle) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) \
  X(cuMemSetAccess)
// clang-format on

struct Driver {
#define FERRY_DECLARE(name) decltype(&::name) name = nullptr;
  FERRY_ESSENTIAL_DRIVER_CALLS(FERRY_DECLARE)
  FERRY_OPTIONAL_DRIVER_CALLS(FERRY_DECLARE)
#undef FERRY_DECLARE
};

// Filled by `load_driver`, which returns false if no usable driver is installed, and does not initialise it.
inline constinit Driver driver;
bool load_driver();

// Throws an error that begins with `what`.
void check(CUresult result, const char* what, Fault fault = Fault::device);

// For a call that gives its result through its first parameter.
template <class Result, class... Parameters, class... Arguments>
Result result_of(const char* what, CUresult (*call)(Result*, Parameters...), Arguments... arguments) {
  Result result{};
  check(call(&result, arguments...), what);
  return result;
}

// As nvidia-smi spells it.
std::string uuid_text(CUdevice device);
// 0 if the driver does not know it.
int attribute_of(CUdevice gpu, CUdevice_attribute name);
inline bool has_attribute(CUdevice gpu, CUdevice_attribute name) { return attribute_of(gpu, name) != 0; }
// CU_DEVICE_ATTRIBUTE_MPS_ENABLED, which CUDA has from 12.3. An older driver says no.
inline bool has_mps(CUdevice gpu) { return has_attribute(gpu, static_cast<CUdevice_attribute>(133)); }

Inspector& inspector();

}  // namespace ferry::gpu::cuda
