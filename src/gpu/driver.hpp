// The CUDA driver, bound at run time. Only src/gpu includes this header.
#pragma once
#include <cuda.h>

#include <string>

namespace ferry::gpu {

// cuda.h maps each name to the version of the call that it declares.
#define FERRY_DRIVER_CALLS(X)    \
  X(cuInit)                      \
  X(cuGetErrorName)              \
  X(cuDeviceGet)                 \
  X(cuDeviceGetCount)            \
  X(cuDeviceGetAttribute)        \
  X(cuDevicePrimaryCtxGetState)  \
  X(cuDevicePrimaryCtxRetain)    \
  X(cuDevicePrimaryCtxRelease)   \
  X(cuCtxGetCurrent)             \
  X(cuCtxGetDevice)              \
  X(cuCtxGetId)                  \
  X(cuCtxPushCurrent)            \
  X(cuCtxPopCurrent)             \
  X(cuCtxGetStreamPriorityRange) \
  X(cuDeviceGetUuid)             \
  X(cuPointerGetAttributes)      \
  X(cuMemAlloc)                  \
  X(cuMemFree)                   \
  X(cuMemHostRegister)           \
  X(cuMemHostGetDevicePointer)   \
  X(cuMemcpyAsync)               \
  X(cuMemcpy2DAsync)             \
  X(cuStreamCreateWithPriority)  \
  X(cuStreamDestroy)             \
  X(cuStreamGetCtx)              \
  X(cuStreamQuery)               \
  X(cuStreamWriteValue64)        \
  X(cuEventCreate)               \
  X(cuEventRecord)               \
  X(cuEventQuery)                \
  X(cuIpcGetMemHandle)           \
  X(cuIpcOpenMemHandle)          \
  X(cuIpcCloseMemHandle)         \
  X(cuModuleLoadData)            \
  X(cuModuleGetFunction)         \
  X(cuFuncGetAttribute)          \
  X(cuLaunchKernel)              \
  X(cuThreadExchangeStreamCaptureMode)

struct Driver {
#define FERRY_DECLARE(name) decltype(&::name) name = nullptr;
  FERRY_DRIVER_CALLS(FERRY_DECLARE)
#undef FERRY_DECLARE
};

extern Driver driver_calls;

// Null if no usable driver is installed. Loading it does not initialise it.
const Driver* load_driver();
// For code that has seen GPU memory, and so knows that there is a driver.
inline const Driver& driver() { return driver_calls; }

std::string describe(CUresult result, const char* what);
// Throws a device error that begins with `what`.
void check(CUresult result, const char* what);

}  // namespace ferry::gpu
