// Devices and contexts.
#include "context.hpp"

#include <cstdio>
#include <cstring>
#include <map>

#include "capture.hpp"
#include "memory.hpp"
#include "stream.hpp"
#include "support/settings.hpp"
#include "versioned.hpp"

namespace ferry::sim {
namespace {

// Without a destructor, so that it still works while the thread exits.
struct Stack {
  std::array<CUcontext, 64> contexts;
  std::size_t depth;
  CUcontext top() const { return depth == 0 ? nullptr : contexts[depth - 1]; }
  void push(CUcontext context) { contexts.at(depth++) = context; }
};
thread_local Stack stack;

constexpr int mps_enabled = 133;  // an attribute that older headers lack

std::vector<CUcontext>& contexts() {
  static auto* const all = new std::vector<CUcontext>;
  return *all;
}

CUcontext new_context(int ordinal) {
  physical_device(ordinal);
  CUcontext context = contexts().emplace_back(new CUctx_st);
  context->ordinal = ordinal;
  return context;
}

CUctx_st& primary(int ordinal) {
  static std::array<CUcontext, 16> primaries{};
  physical_device(ordinal);
  CUcontext& context = primaries.at(static_cast<std::size_t>(ordinal));
  if (context == nullptr) context = new_context(ordinal);
  return *context;
}

void activate(CUctx_st& context) {
  static unsigned long long last_id = 0;
  if (context.alive) return;
  context.id = ++last_id;
  context.alive = true;
  context.sticky = CUDA_SUCCESS;
  context.legacy = new_stream(context, true);
}

void destroy(CUctx_st& context) {
  if (!context.alive) return;
  finish_all(context);
  release_memory_of(context);
  for (CUstream stream : context.streams) abandon_capture(stream);
  context.streams.clear();
  context.alive = false;
}

}  // namespace

CUctx_st& current_context() {
  require(stack.top() != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  require(stack.top()->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(stack.top()->sticky == CUDA_SUCCESS, stack.top()->sticky);
  return *stack.top();
}

const std::vector<CUcontext>& all_contexts() { return contexts(); }

FERRY_SIM_EXPORT CUresult cuInit(unsigned) {
  run_hook(__func__);
  const std::lock_guard lock(mutex());
  try {
    initialize();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return failure.result;
  }
}

FERRY_SIM_EXPORT CUresult cuGetErrorName(CUresult error, const char** name) {
  switch (error) {
    case CUDA_SUCCESS: *name = "CUDA_SUCCESS"; break;
    case CUDA_ERROR_INVALID_VALUE: *name = "CUDA_ERROR_INVALID_VALUE"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *name = "CUDA_ERROR_OUT_OF_MEMORY"; break;
    case CUDA_ERROR_INVALID_CONTEXT: *name = "CUDA_ERROR_INVALID_CONTEXT"; break;
    case CUDA_ERROR_INVALID_HANDLE: *name = "CUDA_ERROR_INVALID_HANDLE"; break;
    case CUDA_ERROR_CONTEXT_IS_DESTROYED: *name = "CUDA_ERROR_CONTEXT_IS_DESTROYED"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; break;
    case CUDA_ERROR_MISALIGNED_ADDRESS: *name = "CUDA_ERROR_MISALIGNED_ADDRESS"; break;
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED: *name = "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED"; break;
    case CUDA_ERROR_NO_DEVICE: *name = "CUDA_ERROR_NO_DEVICE"; break;
    case CUDA_ERROR_INVALID_DEVICE: *name = "CUDA_ERROR_INVALID_DEVICE"; break;
    case CUDA_ERROR_ILLEGAL_STATE: *name = "CUDA_ERROR_ILLEGAL_STATE"; break;
    case CUDA_ERROR_NOT_PERMITTED: *name = "CUDA_ERROR_NOT_PERMITTED"; break;
    case CUDA_ERROR_NOT_SUPPORTED: *name = "CUDA_ERROR_NOT_SUPPORTED"; break;
    case CUDA_ERROR_CAPTURED_EVENT: *name = "CUDA_ERROR_CAPTURED_EVENT"; break;
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: *name = "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"; break;
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: *name = "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"; break;
    case CUDA_ERROR_STREAM_CAPTURE_MERGE: *name = "CUDA_ERROR_STREAM_CAPTURE_MERGE"; break;
    case CUDA_ERROR_STREAM_CAPTURE_UNMATCHED: *name = "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED"; break;
    case CUDA_ERROR_STREAM_CAPTURE_UNJOINED: *name = "CUDA_ERROR_STREAM_CAPTURE_UNJOINED"; break;
    case CUDA_ERROR_STREAM_CAPTURE_ISOLATION: *name = "CUDA_ERROR_STREAM_CAPTURE_ISOLATION"; break;
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: *name = "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"; break;
    case CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD: *name = "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD"; break;
    case CUDA_ERROR_UNKNOWN: *name = "CUDA_ERROR_UNKNOWN"; break;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
  return CUDA_SUCCESS;
}

FERRY_SIM_EXPORT CUresult cuDeviceGetCount(int* count) {
  return entry(__func__, [&] { *count = device_count(); });
}

FERRY_SIM_EXPORT CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return entry(__func__, [&] {
    physical_device(ordinal);
    *device = ordinal;
  });
}

FERRY_SIM_EXPORT CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return entry(__func__, [&] {
    std::snprintf(name, static_cast<std::size_t>(length), "Ferry simulator %d", physical_device(device));
  });
}

FERRY_SIM_EXPORT CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return entry(__func__, [&] { std::memset(uuid, 1 + physical_device(device), sizeof *uuid); });
}

// No real device is in this PCI domain.
FERRY_SIM_EXPORT CUresult cuDeviceGetPCIBusId(char* id, int length, CUdevice device) {
  return entry(__func__, [&] {
    std::snprintf(id, static_cast<std::size_t>(length), "FFFF:%02X:00.0", physical_device(device));
  });
}

FERRY_SIM_EXPORT CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return entry(__func__, [&] {
    *can = physical_device(device) != physical_device(peer) && settings().sim_peer_access ? 1 : 0;
  });
}

FERRY_SIM_EXPORT CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

FERRY_SIM_EXPORT CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice device) {
  return entry(__func__, [&] {
    physical_device(device);
    *value = settings().sim_mps ? 1 : 0;
    if (name == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = 8;
    if (name == mps_enabled || name == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return;
    require(name == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM ||
            name == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING || name == CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY ||
            name == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED ||
            name == CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS ||
            name == CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR);
    *value = 1;
  });
}

FERRY_SIM_EXPORT CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return entry(__func__, [&] {
    *context = &primary(device);
    activate(**context);
    ++(*context)->retained;
  });
}

FERRY_SIM_EXPORT CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return entry(__func__, [&] {
    require(primary(device).retained > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (--primary(device).retained == 0) destroy(primary(device));
  });
}

FERRY_SIM_EXPORT CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return entry(__func__, [&] { destroy(primary(device)); });
}

FERRY_SIM_EXPORT CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return entry(__func__, [&] {
    *flags = 0;
    *active = primary(device).alive ? 1 : 0;
  });
}

CUresult create_context_v2(CUcontext* context, unsigned, CUdevice device) {
  return entry("cuCtxCreate_v2", [&] {
    *context = new_context(device);
    activate(**context);
    stack.push(*context);
  });
}

CUresult create_context_v4(CUcontext* context, void*, unsigned flags, CUdevice device) {
  return create_context_v2(context, flags, device);
}

FERRY_SIM_EXPORT CUresult cuCtxDestroy(CUcontext context) {
  return entry(__func__, [&] {
    require(context != nullptr && context->alive, CUDA_ERROR_INVALID_CONTEXT);
    destroy(*context);
    if (stack.top() == context) --stack.depth;
  });
}

FERRY_SIM_EXPORT CUresult cuCtxGetCurrent(CUcontext* context) {
  return entry(__func__, [&] { *context = stack.top(); });
}

FERRY_SIM_EXPORT CUresult cuCtxSetCurrent(CUcontext context) {
  return entry(__func__, [&] {
    if (stack.depth > 0) --stack.depth;
    if (context != nullptr) stack.push(context);
  });
}

FERRY_SIM_EXPORT CUresult cuCtxPushCurrent(CUcontext context) {
  return entry(__func__, [&] {
    require(context != nullptr);
    stack.push(context);
  });
}

FERRY_SIM_EXPORT CUresult cuCtxPopCurrent(CUcontext* context) {
  return entry(__func__, [&] {
    require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT);
    if (context != nullptr) *context = stack.top();
    --stack.depth;
  });
}

FERRY_SIM_EXPORT CUresult cuCtxGetDevice(CUdevice* device) {
  return entry(__func__, [&] { *device = current_context().ordinal; });
}

FERRY_SIM_EXPORT CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return entry(__func__, [&] {
    if (context == nullptr) context = &current_context();
    require(context->alive, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    *id = context->id;
  });
}

FERRY_SIM_EXPORT CUresult cuCtxSynchronize() {
  return entry(__func__, [&] {
    refuse_if_capturing(current_context());
    check_unsafe_call();
    finish_all(current_context());
    current_context();
  });
}

}  // namespace ferry::sim
