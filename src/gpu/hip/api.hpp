// The part of the HIP runtime's ABI that Ferry uses, as ROCm 6 and 7 have it. tests/hip/declarations.cpp
// compares it with their headers.
#pragma once
#include <array>
#include <cstddef>
#include <cstdint>

namespace ferry::gpu {
struct StreamHandle;
struct EventHandle;
struct KernelHandle;
struct GraphHandle;
}  // namespace ferry::gpu

namespace ferry::gpu::hip {

enum class Status : int {
  success = 0,
  out_of_memory = 2,
  no_device = 100,
  already_mapped = 208,
  not_found = 500,
  not_ready = 600,
  capture_implicit = 906
};
enum class PointerAttribute : int {
  memory_type = 2,
  buffer_id = 7,
  is_managed = 8,
  ordinal = 9,
  range_start = 11
};
enum class MemoryType : std::uint32_t { unknown = 0, host = 1 };
enum class DeviceAttribute : int { multiprocessors = 63 };
enum class CaptureStatus : int { none = 0, active = 1 };
constexpr int upload_copy = 1, download_copy = 2, device_copy = 3, copy_by_addresses = 4, relaxed_capture = 2;
constexpr unsigned non_blocking_stream = 1, event_without_timing = 2, lazy_peer_access = 1,
                   portable_and_mapped = 3, uncached_memory = 3, attach_globally = 1,
                   destructor_unsynchronized = 1, move_user_object = 1;

struct Module;
struct UserObject;
struct GraphNode;
using Uuid = std::array<char, 16>;
using MemoryHandle = std::array<char, 64>;

// Each returns a Status.
// clang-format off
#define FERRY_HIP_CALLS(X) \
  X(hipGetLastError, void) X(hipPeekAtLastError, void) X(hipRuntimeGetVersion, int*) \
  X(hipGetDeviceCount, int*) X(hipGetDevice, int*) X(hipSetDevice, int) X(hipDeviceSynchronize, void) \
  X(hipDeviceGetName, char*, int, int) X(hipDeviceGetPCIBusId, char*, int, int) X(hipDeviceGetUuid, Uuid*, int) \
  X(hipDeviceGetAttribute, int*, DeviceAttribute, int) X(hipDeviceCanAccessPeer, int*, int, int) \
  X(hipDeviceGetStreamPriorityRange, int*, int*) \
  X(hipDrvPointerGetAttributes, unsigned, PointerAttribute*, void**, void*) \
  X(hipMemGetAddressRange, void**, std::size_t*, void*) \
  X(hipMalloc, void**, std::size_t) X(hipExtMallocWithFlags, void**, std::size_t, unsigned) X(hipFree, void*) \
  X(hipMallocManaged, void**, std::size_t, unsigned) X(hipHostMalloc, void**, std::size_t, unsigned) \
  X(hipHostFree, void*) X(hipHostRegister, void*, std::size_t, unsigned) X(hipHostUnregister, void*) \
  X(hipHostGetDevicePointer, void**, void*, unsigned) \
  X(hipMemcpyAsync, void*, const void*, std::size_t, int, StreamHandle*) \
  X(hipMemcpy2DAsync, void*, std::size_t, const void*, std::size_t, std::size_t, std::size_t, int, StreamHandle*) \
  X(hipMemcpyPeerAsync, void*, int, const void*, int, std::size_t, StreamHandle*) \
  X(hipIpcGetMemHandle, MemoryHandle*, void*) X(hipIpcOpenMemHandle, void**, MemoryHandle, unsigned) \
  X(hipIpcCloseMemHandle, void*) \
  X(hipStreamCreateWithPriority, StreamHandle**, unsigned, int) X(hipStreamDestroy, StreamHandle*) \
  X(hipStreamGetDevice, StreamHandle*, int*) X(hipStreamQuery, StreamHandle*) X(hipStreamSynchronize, StreamHandle*) \
  X(hipStreamWaitEvent, StreamHandle*, EventHandle*, unsigned) \
  X(hipStreamWriteValue64, StreamHandle*, void*, std::uint64_t, unsigned) \
  X(hipEventCreateWithFlags, EventHandle**, unsigned) X(hipEventRecord, EventHandle*, StreamHandle*) \
  X(hipEventQuery, EventHandle*) \
  X(hipModuleLoadData, Module**, const void*) X(hipModuleUnload, Module*) \
  X(hipModuleGetFunction, KernelHandle**, Module*, const char*) \
  X(hipModuleLaunchKernel, KernelHandle*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    StreamHandle*, void**, void**) \
  X(hipThreadExchangeStreamCaptureMode, int*) \
  X(hipStreamGetCaptureInfo_v2, StreamHandle*, CaptureStatus*, unsigned long long*, GraphHandle**, \
    GraphNode* const**, std::size_t*) \
  X(hipUserObjectCreate, UserObject**, void*, void (*)(void*), unsigned, unsigned) \
  X(hipUserObjectRelease, UserObject*, unsigned) X(hipGraphRetainUserObject, GraphHandle*, UserObject*, unsigned, unsigned)
// clang-format on

struct Runtime {
#define FERRY_HIP_DECLARE(name, ...) Status (*name)(__VA_ARGS__) = nullptr;
  FERRY_HIP_CALLS(FERRY_HIP_DECLARE)
#undef FERRY_HIP_DECLARE
  const char* (*hipGetErrorName)(Status) = nullptr;
  // Of the HSA runtime beneath. It fails until that has been initialised.
  int (*hsa_system_get_info)(int attribute, void* value) = nullptr;
};

}  // namespace ferry::gpu::hip
