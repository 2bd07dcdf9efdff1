// A stand-in for libamdhip64 of ROCm 6, on top of the simulated CUDA calls. The comments name where HIP
// differs; docs/simulator.md gives the source.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "support/numbers.hpp"

#define FERRY_HIP_EXPORT extern "C" __attribute__((visibility("default")))

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                              const CUgraphNode**, size_t*);

namespace ferry::sim::hip {
namespace {

// HIP numbers its errors as CUDA's driver does.
thread_local int last_error = 0;

// Every call initialises the runtime, and replaces the last error, even if it succeeds.
template <class Body>
int call(const Body& body) {
  static const int visible = [] {
    const char* const list = std::getenv("ROCR_VISIBLE_DEVICES");
    return list == nullptr ? 0 : setenv("CUDA_VISIBLE_DEVICES", list, 1);
  }();
  if (visible != 0 || cuInit(0) != CUDA_SUCCESS) return last_error = CUDA_ERROR_NO_DEVICE;
  return last_error = static_cast<int>(body());
}

// Every thread has a current device.
template <class Body>
int on_device(const Body& body) {
  return call([&] {
    cudaFree(nullptr);
    return body();
  });
}

// Before ROCm 6.2 the default stream has no handle but null.
template <class Body>
int on_stream(CUstream stream, const Body& body) {
  return on_device(
      [&] { return stream == CU_STREAM_LEGACY ? CUDA_ERROR_INVALID_HANDLE : static_cast<CUresult>(body()); });
}

struct Found {
  unsigned type = 0, managed = 0;
  unsigned long long id = 0;
  int ordinal = -2;
  void* start = nullptr;
  std::size_t bytes = 0;
};

CUresult look_up(const void* address, Found& found) {
  std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                   CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, 6> values{
      &found.type, &found.managed, &found.id, &found.ordinal, static_cast<void*>(&found.start), &found.bytes};
  return cuPointerGetAttributes(names.size(), names.data(), values.data(), address_of(address));
}

// Managed memory is the host's, ids and sizes have 32 bits, and nothing tells of a context or of IPC.
void describe(const Found& found, int attribute, void* out) {
  const auto store = [out](auto value) { std::memcpy(out, &value, sizeof value); };
  if (attribute == 2) store(found.managed != 0 ? 1U : found.type);
  if (attribute == 7) store(static_cast<std::uint32_t>(found.id));
  if (attribute == 8) store(found.managed != 0);
  if (attribute == 9) store(found.ordinal);
  if (attribute == 11) store(address_of(found.start));
  if (attribute == 12) store(static_cast<std::uint32_t>(found.bytes));
}

CUresult allocate(void** start, std::size_t bytes) {
  *start = nullptr;
  return bytes == 0 ? CUDA_SUCCESS : cuMemAlloc(reinterpret_cast<CUdeviceptr*>(start), bytes);
}

// Whether a bundle lists a code object for the simulated GPU. Each entry is an offset, a size and a counted
// name.
bool has_code_object(const char* bundle) {
  constexpr std::string_view magic = "__CLANG_OFFLOAD_BUNDLE__";
  if (std::strncmp(bundle, magic.data(), magic.size()) != 0) return false;
  const char* at = bundle + magic.size();
  const auto next = [&] {
    std::uint64_t number = 0;
    std::memcpy(&number, std::exchange(at, at + sizeof number), sizeof number);
    return number;
  };
  for (std::uint64_t left = next(); left > 0; --left) {
    at += 2 * sizeof(std::uint64_t);
    const std::uint64_t length = next();
    if (std::string_view(std::exchange(at, at + length), length).ends_with("--gfx90a")) return true;
  }
  return false;
}

}  // namespace

FERRY_HIP_EXPORT int hsa_system_get_info(int, void* major_version) {
  constexpr int not_initialized = 0x100B;
  int count = 0;
  *static_cast<std::uint16_t*>(major_version) = 1;
  return cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED ? not_initialized : 0;
}

FERRY_HIP_EXPORT int hipGetLastError() { return std::exchange(last_error, 0); }
FERRY_HIP_EXPORT int hipPeekAtLastError() { return last_error; }

FERRY_HIP_EXPORT const char* hipGetErrorName(int error) {
  switch (error) {
    case CUDA_SUCCESS: return "hipSuccess";
    case CUDA_ERROR_INVALID_VALUE: return "hipErrorInvalidValue";
    case CUDA_ERROR_OUT_OF_MEMORY: return "hipErrorOutOfMemory";
    case CUDA_ERROR_NO_DEVICE: return "hipErrorNoDevice";
    case CUDA_ERROR_NO_BINARY_FOR_GPU: return "hipErrorNoBinaryForGpu";
    case CUDA_ERROR_INVALID_HANDLE: return "hipErrorInvalidHandle";
    case CUDA_ERROR_ILLEGAL_ADDRESS: return "hipErrorIllegalAddress";
    default: return "hipErrorUnknown";
  }
}
FERRY_HIP_EXPORT const char* hipGetErrorString(int error) { return hipGetErrorName(error); }

// It only marks the library as one of ROCm 6.
FERRY_HIP_EXPORT int hipGetDevicePropertiesR0600(void*, int) { return last_error = CUDA_ERROR_NOT_SUPPORTED; }

FERRY_HIP_EXPORT int hipRuntimeGetVersion(int* version) {
  *version = 60'000'000;
  return call([] { return CUDA_SUCCESS; });
}

FERRY_HIP_EXPORT int hipGetDeviceCount(int* count) {
  return call([&] { return cuDeviceGetCount(count); });
}
FERRY_HIP_EXPORT int hipGetDevice(int* device) {
  return call([&] { return cudaGetDevice(device); });
}
FERRY_HIP_EXPORT int hipSetDevice(int device) {
  return call([&] { return cudaSetDevice(device); });
}
FERRY_HIP_EXPORT int hipDeviceSynchronize() { return on_device(cuCtxSynchronize); }
FERRY_HIP_EXPORT int hipDeviceGetName(char* name, int length, int device) {
  return call([&] { return cuDeviceGetName(name, length, device); });
}
FERRY_HIP_EXPORT int hipDeviceGetPCIBusId(char* id, int length, int device) {
  return call([&] { return cuDeviceGetPCIBusId(id, length, device); });
}
FERRY_HIP_EXPORT int hipDeviceCanAccessPeer(int* can, int device, int peer) {
  return call([&] { return cuDeviceCanAccessPeer(can, device, peer); });
}
FERRY_HIP_EXPORT int hipDeviceGetStreamPriorityRange(int* least, int* most) {
  return on_device([&] { return cuCtxGetStreamPriorityRange(least, most); });
}

// It is sixteen hexadecimal digits.
FERRY_HIP_EXPORT int hipDeviceGetUuid(CUuuid* uuid, int device) {
  return call([&] {
    const CUresult result = cuDeviceGetUuid_v2(uuid, device);
    for (char& digit : uuid->bytes)
      digit = std::string_view("0123456789abcdef")[static_cast<unsigned char>(digit) % 16];
    return result;
  });
}

FERRY_HIP_EXPORT int hipDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&] {
    return attribute == 63 ? cuDeviceGetAttribute(value, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device)
                           : CUDA_ERROR_INVALID_VALUE;
  });
}

// It refuses a null pointer, and no other.
FERRY_HIP_EXPORT int hipDrvPointerGetAttributes(unsigned count, const int* attributes, void** values,
                                                void* address) {
  return call([&] {
    Found found;
    const CUresult result = address == nullptr ? CUDA_ERROR_INVALID_VALUE : look_up(address, found);
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; ++i) describe(found, attributes[i], values[i]);
    return result;
  });
}

// Registered memory has no start here. It is told from hipHostMalloc's only by its kind.
FERRY_HIP_EXPORT int hipMemGetAddressRange(void** start, std::size_t* bytes, void* address) {
  return call([&] {
    Found found;
    const CUresult result = look_up(address, found);
    *start = found.type == CU_MEMORYTYPE_HOST ? nullptr : found.start;
    *bytes = found.bytes;
    return result == CUDA_SUCCESS && found.type == 0 ? CUDA_ERROR_NOT_FOUND : result;
  });
}

FERRY_HIP_EXPORT int hipMalloc(void** start, std::size_t bytes) {
  return on_device([&] { return allocate(start, bytes); });
}
FERRY_HIP_EXPORT int hipExtMallocWithFlags(void** start, std::size_t bytes, unsigned flags) {
  return on_device([&] { return flags <= 3 ? allocate(start, bytes) : CUDA_ERROR_INVALID_VALUE; });
}
FERRY_HIP_EXPORT int hipMallocManaged(void** start, std::size_t bytes, unsigned flags) {
  return call([&] { return cudaMallocManaged(start, bytes, flags); });
}
FERRY_HIP_EXPORT int hipMallocAsync(void** start, std::size_t bytes, CUstream stream) {
  return on_stream(stream, [&] { return cudaMallocAsync(start, bytes, stream); });
}
FERRY_HIP_EXPORT int hipFreeAsync(void* start, CUstream stream) {
  return on_stream(stream, [&] { return cudaFreeAsync(start, stream); });
}
FERRY_HIP_EXPORT int hipHostMalloc(void** start, std::size_t bytes, unsigned) {
  return call([&] { return cudaMallocHost(start, bytes); });
}
FERRY_HIP_EXPORT int hipFree(void* start) {
  return call([&] { return cudaFree(start); });
}
FERRY_HIP_EXPORT int hipHostFree(void* start) {
  return call([&] { return cudaFreeHost(start); });
}
FERRY_HIP_EXPORT int hipHostUnregister(void* start) {
  return on_device([&] { return cuMemHostUnregister(start); });
}

// It does not refuse memory that is registered already.
FERRY_HIP_EXPORT int hipHostRegister(void* start, std::size_t bytes, unsigned flags) {
  return on_device([&] {
    const CUresult result = cuMemHostRegister(start, bytes, flags);
    return result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ? CUDA_SUCCESS : result;
  });
}

FERRY_HIP_EXPORT int hipHostGetDevicePointer(CUdeviceptr* on_gpu, void* on_host, unsigned flags) {
  return on_device([&] { return cuMemHostGetDevicePointer(on_gpu, on_host, flags); });
}

FERRY_HIP_EXPORT int hipMemcpy(void* to, const void* from, std::size_t bytes, int) {
  return on_device([&] { return cuMemcpy(address_of(to), address_of(from), bytes); });
}
FERRY_HIP_EXPORT int hipMemcpyAsync(void* to, const void* from, std::size_t bytes, int, CUstream stream) {
  return on_stream(stream, [&] { return cuMemcpyAsync(address_of(to), address_of(from), bytes, stream); });
}
// With hipMemcpyDefault, ROCm 6.0 adds the offset into pinned or managed memory twice.
FERRY_HIP_EXPORT int hipMemcpy2DAsync(char* to, std::size_t to_pitch, const char* from,
                                      std::size_t from_pitch, std::size_t width, std::size_t rows,
                                      int direction, CUstream stream) {
  const auto excess = [&](const char* address) {
    Found found;
    look_up(address, found);
    const bool is_hosts = found.type == CU_MEMORYTYPE_HOST || found.managed != 0;
    return direction == 4 && is_hosts ? address_of(address) - address_of(found.start) : 0;
  };
  return on_stream(stream, [&] {
    return cudaMemcpy2DAsync(to + excess(to), to_pitch, from + excess(from), from_pitch, width, rows,
                             cudaMemcpyDefault, stream);
  });
}
FERRY_HIP_EXPORT int hipMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                        std::size_t bytes, CUstream stream) {
  return on_stream(stream, [&] {
    CUcontext to_context = nullptr, from_context = nullptr;
    cuDevicePrimaryCtxRetain(&to_context, to_device);
    cuDevicePrimaryCtxRetain(&from_context, from_device);
    return cuMemcpyPeerAsync(address_of(to), to_context, address_of(from), from_context, bytes, stream);
  });
}
FERRY_HIP_EXPORT int hipMemset(void* start, int value, std::size_t bytes) {
  return call([&] { return cudaMemset(start, value, bytes); });
}

FERRY_HIP_EXPORT int hipIpcGetMemHandle(CUipcMemHandle* handle, void* start) {
  return on_device([&] { return cuIpcGetMemHandle(handle, address_of(start)); });
}
FERRY_HIP_EXPORT int hipIpcCloseMemHandle(void* start) {
  return on_device([&] { return cuIpcCloseMemHandle(address_of(start)); });
}
// It insists on hipIpcMemLazyEnablePeerAccess.
FERRY_HIP_EXPORT int hipIpcOpenMemHandle(CUdeviceptr* start, CUipcMemHandle handle, unsigned flags) {
  return on_device(
      [&] { return flags == 1 ? cuIpcOpenMemHandle(start, handle, flags) : CUDA_ERROR_INVALID_VALUE; });
}

FERRY_HIP_EXPORT int hipStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  return on_device([&] { return cuStreamCreateWithPriority(stream, flags, priority); });
}
FERRY_HIP_EXPORT int hipStreamCreate(CUstream* stream) { return hipStreamCreateWithPriority(stream, 0, 0); }
FERRY_HIP_EXPORT int hipStreamDestroy(CUstream stream) {
  return on_stream(stream, [&] { return cuStreamDestroy(stream); });
}
FERRY_HIP_EXPORT int hipStreamQuery(CUstream stream) {
  return on_stream(stream, [&] { return cuStreamQuery(stream); });
}
FERRY_HIP_EXPORT int hipStreamSynchronize(CUstream stream) {
  return on_stream(stream, [&] { return cuStreamSynchronize(stream); });
}
FERRY_HIP_EXPORT int hipStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return on_stream(stream, [&] { return cuStreamWaitEvent(stream, event, flags); });
}
FERRY_HIP_EXPORT int hipStreamWriteValue64(CUstream stream, void* word, std::uint64_t value, unsigned flags) {
  return on_stream(stream, [&] { return cuStreamWriteValue64(stream, address_of(word), value, flags); });
}

FERRY_HIP_EXPORT int hipStreamGetDevice(CUstream stream, int* device) {
  return on_stream(stream, [&] {
    CUcontext context = nullptr;
    if (const CUresult result = cuStreamGetCtx(stream, &context); result != CUDA_SUCCESS) return result;
    cuCtxPushCurrent(context);
    const CUresult result = cuCtxGetDevice(device);
    cuCtxPopCurrent(&context);
    return result;
  });
}

FERRY_HIP_EXPORT int hipEventCreateWithFlags(CUevent* event, unsigned flags) {
  return on_device([&] { return cuEventCreate(event, flags); });
}
FERRY_HIP_EXPORT int hipEventRecord(CUevent event, CUstream stream) {
  return on_stream(stream, [&] { return cuEventRecord(event, stream); });
}
FERRY_HIP_EXPORT int hipEventQuery(CUevent event) {
  return on_device([&] { return cuEventQuery(event); });
}

FERRY_HIP_EXPORT int hipModuleLoadData(CUmodule* module, const void* image) {
  constexpr std::uint32_t fatbin_magic = 0xBA55ED50;
  return on_device([&] {
    return has_code_object(static_cast<const char*>(image)) ? cuModuleLoadData(module, &fatbin_magic)
                                                            : CUDA_ERROR_NO_BINARY_FOR_GPU;
  });
}
FERRY_HIP_EXPORT int hipModuleUnload(CUmodule module) {
  return on_device([&] { return cuModuleUnload(module); });
}
FERRY_HIP_EXPORT int hipModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return on_device([&] { return cuModuleGetFunction(function, module, name); });
}
FERRY_HIP_EXPORT int hipModuleLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y,
                                           unsigned blocks_z, unsigned threads, unsigned threads_y,
                                           unsigned threads_z, unsigned shared, CUstream stream,
                                           void** arguments, void** extra) {
  return on_stream(stream, [&] {
    return cuLaunchKernel(function, blocks, blocks_y, blocks_z, threads, threads_y, threads_z, shared, stream,
                          arguments, extra);
  });
}

FERRY_HIP_EXPORT int hipThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call([&] { return cuThreadExchangeStreamCaptureMode(mode); });
}
FERRY_HIP_EXPORT int hipStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                                cuuint64_t* id, CUgraph* graph, const CUgraphNode** last,
                                                std::size_t* count) {
  return on_stream(stream, [&] { return cuStreamGetCaptureInfo_v2(stream, status, id, graph, last, count); });
}
FERRY_HIP_EXPORT int hipUserObjectCreate(CUuserObject* object, void* argument, CUhostFn destroy,
                                         unsigned references, unsigned flags) {
  return call([&] { return cuUserObjectCreate(object, argument, destroy, references, flags); });
}
FERRY_HIP_EXPORT int hipUserObjectRelease(CUuserObject object, unsigned count) {
  return call([&] { return cuUserObjectRelease(object, count); });
}
FERRY_HIP_EXPORT int hipGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                              unsigned flags) {
  return call([&] { return cuGraphRetainUserObject(graph, object, count, flags); });
}

}  // namespace ferry::sim::hip
