// The CUDA runtime's device, memory, stream, event and graph calls, on top of the simulated driver.
// The two APIs number their errors alike.
#include <cuda_runtime_api.h>

#include <array>

#include "entry.hpp"
#include "support/numbers.hpp"
#include "versioned.hpp"

namespace ferry::sim {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

void ok(CUresult result) { require(result == CUDA_SUCCESS, result); }

template <class Body>
cudaError_t call(const Body& body) {
  const Exempt exempt;
  CUresult result = cuInit(0);
  try {
    if (result == CUDA_SUCCESS) result = body();
  } catch (const Failure& failure) {
    result = failure.result;
  }
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY) last_error = static_cast<cudaError_t>(result);
  return static_cast<cudaError_t>(result);
}

thread_local int chosen_device = 0;

CUresult enter_device(int device) {
  CUcontext context = nullptr;
  ok(cuDevicePrimaryCtxRetain(&context, device));
  chosen_device = device;
  return cuCtxSetCurrent(context);
}

int current_device() {
  CUdevice device = 0;
  return cuCtxGetDevice(&device) == CUDA_SUCCESS ? device : chosen_device;
}

// Like the runtime, uses the thread's context if it has one, and else the primary one.
template <class Body>
cudaError_t in_context(const Body& body) {
  return call([&] {
    CUdevice device = 0;
    const CUresult state = cuCtxGetDevice(&device);
    if (state == CUDA_ERROR_INVALID_CONTEXT || state == CUDA_ERROR_CONTEXT_IS_DESTROYED)
      ok(enter_device(chosen_device));
    return body();
  });
}

template <class Allocate>
cudaError_t allocate(void** start, std::size_t bytes, const Allocate& with) {
  return in_context([&] {
    CUdeviceptr address = 0;
    const CUresult result = bytes == 0 ? CUDA_SUCCESS : with(&address);
    *start = pointer_to(address);
    return result;
  });
}

CUresult copy_2d(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t width,
                 std::size_t rows, CUstream stream) {
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = address_of(from);
  copy.srcPitch = from_pitch;
  copy.dstDevice = address_of(to);
  copy.dstPitch = to_pitch;
  copy.WidthInBytes = width;
  copy.Height = rows;
  return cuMemcpy2DAsync(&copy, stream);
}

}  // namespace

FERRY_SIM_EXPORT cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
FERRY_SIM_EXPORT cudaError_t cudaPeekAtLastError() { return last_error; }

FERRY_SIM_EXPORT const char* cudaGetErrorString(cudaError_t error) {
  const char* name = "a simulated CUDA error";
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name;
}
FERRY_SIM_EXPORT const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

FERRY_SIM_EXPORT cudaError_t cudaGetDeviceCount(int* count) {
  *count = 0;
  return call([&] { return cuDeviceGetCount(count); });
}
FERRY_SIM_EXPORT cudaError_t cudaSetDevice(int device) {
  return call([&] { return enter_device(device); });
}
FERRY_SIM_EXPORT cudaError_t cudaGetDevice(int* device) {
  return call([&] {
    *device = current_device();
    return CUDA_SUCCESS;
  });
}
FERRY_SIM_EXPORT cudaError_t cudaDeviceReset() {
  return call([] { return cuDevicePrimaryCtxReset(current_device()); });
}
FERRY_SIM_EXPORT cudaError_t cudaDeviceSynchronize() { return in_context(cuCtxSynchronize); }

FERRY_SIM_EXPORT cudaError_t cudaMalloc(void** start, std::size_t bytes) {
  return allocate(start, bytes, [&](CUdeviceptr* address) { return cuMemAlloc(address, bytes); });
}
FERRY_SIM_EXPORT cudaError_t cudaMallocManaged(void** start, std::size_t bytes, unsigned flags) {
  return allocate(start, bytes,
                  [&](CUdeviceptr* address) { return cuMemAllocManaged(address, bytes, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaMallocAsync(void** start, std::size_t bytes, cudaStream_t stream) {
  return allocate(start, bytes,
                  [&](CUdeviceptr* address) { return cuMemAllocAsync(address, bytes, stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaHostAlloc(void** start, std::size_t bytes, unsigned flags) {
  *start = nullptr;
  return in_context([&] { return bytes == 0 ? CUDA_SUCCESS : cuMemHostAlloc(start, bytes, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaMallocHost(void** start, std::size_t bytes) {
  return cudaHostAlloc(start, bytes, 0);
}
FERRY_SIM_EXPORT cudaError_t cudaFree(void* start) {
  return in_context([&] { return start == nullptr ? CUDA_SUCCESS : cuMemFree(address_of(start)); });
}
FERRY_SIM_EXPORT cudaError_t cudaFreeAsync(void* start, cudaStream_t stream) {
  return in_context(
      [&] { return start == nullptr ? CUDA_SUCCESS : cuMemFreeAsync(address_of(start), stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaFreeHost(void* start) {
  return in_context([&] { return start == nullptr ? CUDA_SUCCESS : cuMemFreeHost(start); });
}
FERRY_SIM_EXPORT cudaError_t cudaHostRegister(void* start, std::size_t bytes, unsigned flags) {
  return in_context([&] { return cuMemHostRegister(start, bytes, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaHostUnregister(void* start) {
  return in_context([&] { return cuMemHostUnregister(start); });
}
FERRY_SIM_EXPORT cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return in_context([&] { return cuMemGetInfo(free, total); });
}

FERRY_SIM_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  return call([&] {
    unsigned type = 0;
    unsigned managed = 0;
    *out = {};
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 3> values{&type, &managed, &out->device};
    ok(cuPointerGetAttributes(3, names.data(), values.data(), address_of(pointer)));
    out->type = managed != 0 ? cudaMemoryTypeManaged : static_cast<cudaMemoryType>(type);
    if (type != 0) out->devicePointer = const_cast<void*>(pointer);
    if (out->type != cudaMemoryTypeDevice) out->hostPointer = const_cast<void*>(pointer);
    return CUDA_SUCCESS;
  });
}

FERRY_SIM_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind) {
  return in_context([&] { return cuMemcpy(address_of(to), address_of(from), bytes); });
}
FERRY_SIM_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind,
                                             cudaStream_t stream) {
  return in_context([&] { return cuMemcpyAsync(address_of(to), address_of(from), bytes, stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from,
                                               std::size_t from_pitch, std::size_t width, std::size_t rows,
                                               cudaMemcpyKind, cudaStream_t stream) {
  return in_context([&] { return copy_2d(to, to_pitch, from, from_pitch, width, rows, stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaMemcpy2D(void* to, std::size_t to_pitch, const void* from,
                                          std::size_t from_pitch, std::size_t width, std::size_t rows,
                                          cudaMemcpyKind) {
  return in_context([&] {
    ok(copy_2d(to, to_pitch, from, from_pitch, width, rows, nullptr));
    return cuStreamSynchronize(nullptr);
  });
}
FERRY_SIM_EXPORT cudaError_t cudaMemsetAsync(void* start, int value, std::size_t bytes, cudaStream_t stream) {
  return in_context(
      [&] { return cuMemsetD8Async(address_of(start), static_cast<unsigned char>(value), bytes, stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaMemset(void* start, int value, std::size_t bytes) {
  return cudaMemsetAsync(start, value, bytes, nullptr);
}

FERRY_SIM_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return in_context([&] { return cuStreamCreate(stream, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, 0);
}
FERRY_SIM_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return in_context([&] { return cuStreamDestroy(stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return in_context([&] { return cuStreamQuery(stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return in_context([&] { return cuStreamSynchronize(stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return in_context([&] { return cuStreamWaitEvent(stream, event, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return in_context([&] { return cuLaunchHostFunc(stream, function, argument); });
}

FERRY_SIM_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return in_context([&] { return cuEventCreate(event, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, 0);
}
FERRY_SIM_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return in_context([&] { return cuEventDestroy(event); });
}
FERRY_SIM_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return in_context([&] { return cuEventRecord(event, stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  return in_context([&] { return cuEventQuery(event); });
}
FERRY_SIM_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return in_context([&] { return cuEventSynchronize(event); });
}

FERRY_SIM_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return in_context([&] { return cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)); });
}
FERRY_SIM_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return in_context([&] { return cuStreamEndCapture(stream, graph); });
}
FERRY_SIM_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return in_context(
      [&] { return cuStreamIsCapturing(stream, reinterpret_cast<CUstreamCaptureStatus*>(status)); });
}
cudaError_t runtime_capture_info(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                 CUgraph* graph, const CUgraphNode** dependencies, const EdgeData** edges,
                                 std::size_t* count) {
  return in_context([&] { return capture_info_v3(stream, status, id, graph, dependencies, edges, count); });
}
cudaError_t runtime_capture_info_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                    CUgraph* graph, const CUgraphNode** dependencies, std::size_t* count) {
  return runtime_capture_info(stream, status, id, graph, dependencies, nullptr, count);
}
FERRY_SIM_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return call(
      [&] { return cuThreadExchangeStreamCaptureMode(reinterpret_cast<CUstreamCaptureMode*>(mode)); });
}

FERRY_SIM_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                                           unsigned long long flags) {
  return in_context([&] { return cuGraphInstantiateWithFlags(executable, graph, flags); });
}
FERRY_SIM_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                                  unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}
FERRY_SIM_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return in_context([&] { return cuGraphLaunch(executable, stream); });
}
FERRY_SIM_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes,
                                               std::size_t* count) {
  return in_context([&] { return cuGraphGetNodes(graph, nodes, count); });
}
FERRY_SIM_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return in_context([&] { return cuGraphDestroy(graph); });
}
FERRY_SIM_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return in_context([&] { return cuGraphExecDestroy(executable); });
}

}  // namespace ferry::sim
