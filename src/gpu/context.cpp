#include "gpu/context.hpp"

#include <algorithm>
#include <functional>
#include <string_view>
#include <unordered_map>

#include "gpu/driver.hpp"
#include "gpu/node_gpu_table.hpp"

namespace ferry::gpu {
namespace {

int attribute(CUdevice device, CUdevice_attribute name) {
  int value = 0;
  return driver().cuDeviceGetAttribute(&value, name, device) == CUDA_SUCCESS ? value : 0;
}

CUcontext context_on(int ordinal) {
  const Driver& cu = driver();
  CUdevice device = 0;
  check(cu.cuDeviceGet(&device, ordinal), "finding a buffer's GPU");
  CUcontext handle = nullptr;
  CUdevice current = -1;
  if (cu.cuCtxGetCurrent(&handle) == CUDA_SUCCESS && handle != nullptr &&
      cu.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device) {
    return handle;
  }
  unsigned flags = 0;
  int active = 0;
  check(cu.cuDevicePrimaryCtxGetState(device, &flags, &active), "finding a buffer's context");
  check(cu.cuDevicePrimaryCtxRetain(&handle, device), "finding a buffer's context");
  // An active context stays the application's to end.
  if (active != 0) cu.cuDevicePrimaryCtxRelease(device);
  return handle;
}

// Null unless it is active.
CUcontext primary_context_of(CUdevice device) {
  CUcontext primary = nullptr;
  unsigned flags = 0;
  int active = 0;
  if (driver().cuDevicePrimaryCtxGetState(device, &flags, &active) != CUDA_SUCCESS || active == 0 ||
      driver().cuDevicePrimaryCtxRetain(&primary, device) != CUDA_SUCCESS) {
    return nullptr;
  }
  driver().cuDevicePrimaryCtxRelease(device);
  return primary;
}

Context& find_context(const Memory& memory) {
  static auto* const contexts = new std::unordered_map<std::uint64_t, Context>;
  CUcontext handle = memory.owner != nullptr ? memory.owner : context_on(memory.ordinal);
  unsigned long long id = 0;
  check(driver().cuCtxGetId(handle, &id), "finding a buffer's context");
  const auto [found, is_new] = contexts->try_emplace(id, handle, id);
  const auto was_reset = [](const auto& each) { return each.second.is_primary() && !each.second.alive(); };
  if (const auto notify = on_reset.load();
      is_new && notify != nullptr && std::ranges::any_of(*contexts, was_reset))
    notify();
  return found->second;
}

}  // namespace

Context::Context(CUctx_st* handle, std::uint64_t id) : handle_(handle), id_(id) {
  const Current current(handle);
  CUdevice device = 0;
  CUuuid uuid{};
  check(driver().cuCtxGetDevice(&device), "identifying the GPU");
  check(driver().cuDeviceGetUuid(&uuid, device), "identifying the GPU");
  gpu_ = std::hash<std::string_view>{}({uuid.bytes, sizeof uuid.bytes}) | 1U;
  publish_gpu(gpu_);
  is_primary_ = primary_context_of(device) == handle;
  kernels_reach_pinned_memory_ =
      attribute(device, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM) != 0;
}

bool Context::alive() const {
  unsigned long long id = 0;
  return driver().cuCtxGetId(handle_, &id) == CUDA_SUCCESS && id == id_;
}

BatchedStream& Context::stream(Traffic traffic) {
  auto& stream = streams_.at(static_cast<std::size_t>(traffic));
  if (!stream) stream = std::make_unique<BatchedStream>(*this, traffic);
  return *stream;
}

// An allocation ends with the context that owns it, and its id is never used again.
Context& context_of(const Memory& memory) {
  if (memory.context != nullptr) return *memory.context;
  if (memory.owner == nullptr || memory.id == 0) return find_context(memory);
  static std::uint64_t last_id = 0;
  static Context* last = nullptr;
  if (memory.id != last_id) last = &find_context(memory);
  last_id = memory.id;
  return *last;
}

Current::Current(CUctx_st* handle) {
  CUcontext current = nullptr;
  if (driver().cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == handle) return;
  check(driver().cuCtxPushCurrent(handle), "entering a buffer's context");
  pushed_ = true;
}

Current::~Current() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace ferry::gpu
