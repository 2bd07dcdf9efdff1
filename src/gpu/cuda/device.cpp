#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <string_view>

#include "gpu/cuda/driver.hpp"
#include "gpu/cuda/shareable.hpp"
#include "gpu/kernel_images.hpp"
#include "support/process.hpp"

namespace ferry::gpu::cuda {
namespace {

// The plural call is the fast one for host addresses, and leaves no error behind.
template <std::size_t Count>
void query(Address address, std::array<CUpointer_attribute, Count> names, std::array<void*, Count> values) {
  if (!load_driver()) return;
  const CUresult result = driver.cuPointerGetAttributes(Count, names.data(), values.data(), address);
  if (result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
      result == CUDA_ERROR_NO_DEVICE)
    return;
  // After any other failure, an address is taken for the host's only if no GPU was ever usable.
  int count = 0;
  if (result != CUDA_SUCCESS && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS)
    check(result, "locating a buffer");
}

Kind kind_from(unsigned type, unsigned managed) {
  if (type == 0) return Kind::pageable;
  return type == CU_MEMORYTYPE_HOST && managed == 0 ? Kind::pinned : Kind::device;
}

// Each MIG instance has its own.
std::uint64_t identity_of(CUdevice gpu) {
  const CUuuid uuid = result_of("identifying the GPU", driver.cuDeviceGetUuid_v2, gpu);
  return std::hash<std::string_view>{}({uuid.bytes, sizeof uuid.bytes}) | 1U;
}

// Null unless it is active.
CUcontext primary_context_of(CUdevice gpu) {
  CUcontext primary = nullptr;
  unsigned flags = 0;
  int active = 0;
  if (driver.cuDevicePrimaryCtxGetState(gpu, &flags, &active) != CUDA_SUCCESS || active == 0 ||
      driver.cuDevicePrimaryCtxRetain(&primary, gpu) != CUDA_SUCCESS) {
    return nullptr;
  }
  driver.cuDevicePrimaryCtxRelease(gpu);
  return primary;
}

// The driver makes a plain upload of up to this size with the compute engine, which costs about
// 140 us whenever another process used that engine last. A copy of two rows avoids it.
constexpr std::size_t inline_upload_bytes = 24 * KiB;

void copy_2d(const Rows& rows, CUstream stream) {
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  copy.srcDevice = rows.from.at;
  copy.srcPitch = rows.from.pitch;
  copy.dstDevice = rows.to.at;
  copy.dstPitch = rows.to.pitch;
  copy.WidthInBytes = rows.width;
  copy.Height = rows.count;
  check(driver.cuMemcpy2DAsync(&copy, stream), "copying GPU memory");
}

bool is_ready(CUresult result, const char* what) {
  if (result != CUDA_ERROR_NOT_READY) check(result, what);
  return result == CUDA_SUCCESS;
}

CUstreamBatchMemOpParams parameters_of(const WordOperation& operation) {
  CUstreamBatchMemOpParams all{};
  if (operation.waits) {
    all.waitValue = {
        CU_STREAM_MEM_OP_WAIT_VALUE_32, operation.word, {operation.value}, CU_STREAM_WAIT_VALUE_EQ, 0};
  } else {
    all.writeValue = {
        CU_STREAM_MEM_OP_WRITE_VALUE_32, operation.word, {operation.value}, CU_STREAM_WRITE_VALUE_DEFAULT, 0};
  }
  return all;
}

nvtxDomainHandle_t nvtx_domain() {
  static auto* const domain = nvtxDomainCreateA("Ferry");
  return domain;
}

CUcontext raw(ContextHandle* context) { return reinterpret_cast<CUcontext>(context); }
CUstream raw(StreamHandle* stream) { return reinterpret_cast<CUstream>(stream); }
CUevent raw(EventHandle* event) { return reinterpret_cast<CUevent>(event); }
ContextHandle* opaque(CUcontext context) { return reinterpret_cast<ContextHandle*>(context); }

class CudaDevice final : public ShareableCalls {
  bool load() override { return load_driver(); }
  Inspector& inspector() override { return cuda::inspector(); }

  Kind kind_of(Address address) override {
    unsigned type = 0, managed = 0;
    query<2>(address, {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED}, {&type, &managed});
    return kind_from(type, managed);
  }

  Memory locate(Address address) override {
    Memory memory;
    unsigned type = 0, managed = 0, exportable = 0;
    query<8>(address,
             {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
              CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, CU_POINTER_ATTRIBUTE_CONTEXT,
              CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_BUFFER_ID,
              CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE},
             {&type, &managed, &exportable, &memory.owner, &memory.ordinal, &memory.id, &memory.start,
              &memory.bytes});
    memory.kind = kind_from(type, managed);
    memory.exportable = memory.on_gpu() && exportable != 0;
    return type == 0 ? Memory{} : memory;
  }

  bool profiler_is_listening() override { return !environment_variable("NVTX_INJECTION64_PATH").empty(); }
  void pop_range() override { nvtxDomainRangePop(nvtx_domain()); }
  void push_range(const char* name) override {
    nvtxEventAttributes_t range{};
    range.version = NVTX_VERSION;
    range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    range.messageType = NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = name;
    nvtxDomainRangePushEx(nvtx_domain(), &range);
  }

  State state() noexcept override {
    int count = 0;
    const CUresult result = driver.cuDeviceGetCount(&count);
    if (result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_NO_DEVICE) return State::unused;
    return result == CUDA_SUCCESS ? State::ready : State::failed;
  }

  bool initialize() noexcept override {
    int count = 0;
    return driver.cuInit(0) == CUDA_SUCCESS && driver.cuDeviceGetCount(&count) == CUDA_SUCCESS && count > 0;
  }

  int relax_capture_mode() noexcept override {
    auto mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
  }

  void restore_capture_mode(int before) noexcept override {
    auto mode = static_cast<CUstreamCaptureMode>(before);
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED) driver.cuThreadExchangeStreamCaptureMode(&mode);
  }

  ContextHandle* current_context() override {
    return opaque(result_of("finding the current context", driver.cuCtxGetCurrent));
  }

  ContextHandle* context_on(int ordinal) override {
    const CUdevice gpu = result_of("finding a buffer's GPU", driver.cuDeviceGet, ordinal);
    CUcontext context = nullptr;
    CUdevice current = -1;
    if (driver.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context != nullptr &&
        driver.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == gpu) {
      return opaque(context);
    }
    unsigned flags = 0;
    int active = 0;
    check(driver.cuDevicePrimaryCtxGetState(gpu, &flags, &active), "finding a buffer's context");
    check(driver.cuDevicePrimaryCtxRetain(&context, gpu), "finding a buffer's context");
    // An active context stays the application's to end.
    if (active != 0) driver.cuDevicePrimaryCtxRelease(gpu);
    return opaque(context);
  }

  ContextHandle* context_of(StreamHandle* stream) override {
    CUcontext context = nullptr;
    check(driver.cuStreamGetCtx(raw(stream), &context), "finding the context of the thread's stream");
    return opaque(context);
  }

  std::uint64_t id_of(ContextHandle* context) override {
    unsigned long long id = 0;
    check(driver.cuCtxGetId(raw(context), &id), "finding a buffer's context");
    return id;
  }

  bool has_id(ContextHandle* context, std::uint64_t id) noexcept override {
    unsigned long long now = 0;
    return driver.cuCtxGetId(raw(context), &now) == CUDA_SUCCESS && now == id;
  }

  ContextFacts facts_of(ContextHandle* context) override {
    const CUdevice gpu = result_of("identifying the GPU", driver.cuCtxGetDevice);
    return {identity_of(gpu), primary_context_of(gpu) == raw(context),
            has_attribute(gpu, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM), has_mps(gpu),
            narrow<unsigned>(attribute_of(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT))};
  }

  std::string label_of(std::uint64_t gpu) override {
    for (int ordinal = result_of("counting the GPUs", driver.cuDeviceGetCount); ordinal-- > 0;) {
      const CUdevice each = result_of("finding a GPU", driver.cuDeviceGet, ordinal);
      if (identity_of(each) == gpu) return uuid_text(each);
    }
    return {};
  }

  bool may_reach(std::uint64_t gpu) override {
    const CUdevice own = result_of("identifying the GPU", driver.cuCtxGetDevice);
    for (int ordinal = result_of("counting the GPUs", driver.cuDeviceGetCount); ordinal-- > 0;) {
      const CUdevice other = result_of("finding a GPU", driver.cuDeviceGet, ordinal);
      if (other != own && identity_of(other) == gpu)
        return result_of("asking about peer access", driver.cuDeviceCanAccessPeer, own, other) != 0;
    }
    return true;
  }

  bool enter(ContextHandle* context) override {
    CUcontext current = nullptr;
    if (driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == raw(context)) return false;
    check(driver.cuCtxPushCurrent(raw(context)), "entering a buffer's context");
    return true;
  }

  void leave() noexcept override {
    CUcontext popped = nullptr;
    driver.cuCtxPopCurrent(&popped);
  }

  void copy(const Rows& rows, bool upload, StreamHandle* stream) override {
    if (rows.peer != nullptr)
      return check(driver.cuMemcpyPeerAsync(rows.to.at, raw(current_context()), rows.from.at, raw(rows.peer),
                                            rows.width, raw(stream)),
                   "copying between GPUs");
    if (rows.count > 1) return copy_2d(rows, raw(stream));
    if (!upload || rows.width <= 1 || rows.width > inline_upload_bytes)
      return check(driver.cuMemcpyAsync(rows.to.at, rows.from.at, rows.width, raw(stream)),
                   "copying GPU memory");
    const auto copy_halves = [&](std::size_t offset, std::size_t half) {
      copy_2d({{rows.from.at + offset, half}, {rows.to.at + offset, half}, half, 2}, raw(stream));
    };
    copy_halves(0, rows.width / 2);
    if (rows.width % 2 != 0) copy_halves(rows.width - 2, 1);
  }

  void launch(KernelHandle* kernel, unsigned blocks, unsigned threads, void** arguments,
              StreamHandle* stream) override {
    check(driver.cuLaunchKernel(reinterpret_cast<CUfunction>(kernel), blocks, 1, 1, threads, 1, 1, 0,
                                raw(stream), arguments, nullptr),
          "launching a kernel");
  }

  bool queue(std::span<const WordOperation> operations, StreamHandle* stream) noexcept override {
    std::array<CUstreamBatchMemOpParams, 255> batch;  // the most that the driver takes
    for (std::size_t count = 0; !operations.empty(); operations = operations.subspan(count)) {
      count = std::min(operations.size(), batch.size());
      std::ranges::transform(operations.first(count), batch.begin(), parameters_of);
      if (driver.cuStreamBatchMemOp(raw(stream), static_cast<unsigned>(count), batch.data(), 0) !=
          CUDA_SUCCESS)
        return false;
    }
    return true;
  }

  bool write_flag(Address flag, std::uint64_t value, StreamHandle* stream) noexcept override {
    return driver.cuStreamWriteValue64(raw(stream), flag, value, 0) == CUDA_SUCCESS;
  }

  bool idle(StreamHandle* stream, const char* what) override {
    return is_ready(driver.cuStreamQuery(raw(stream)), what);
  }

  StreamHandle* create_blocking_stream() override {
    return reinterpret_cast<StreamHandle*>(
        result_of("creating a stream", driver.cuStreamCreateWithPriority, CU_STREAM_DEFAULT, 0));
  }

  void destroy_stream(StreamHandle* stream) noexcept override { driver.cuStreamDestroy(raw(stream)); }

  EventHandle* create_event() override {
    return reinterpret_cast<EventHandle*>(
        result_of("creating an event", driver.cuEventCreate, CU_EVENT_DISABLE_TIMING));
  }

  void record(EventHandle* event, StreamHandle* stream) override {
    check(driver.cuEventRecord(raw(event), raw(stream)), "following the application's stream");
  }

  bool happened(EventHandle* event) override {
    return is_ready(driver.cuEventQuery(raw(event)), "waiting for the application's stream");
  }

  void wait_for(EventHandle* event, StreamHandle* stream) override {
    check(driver.cuStreamWaitEvent(raw(stream), raw(event), 0), "following the application's stream");
  }

  IpcHandle export_ipc(Address start) override {
    return std::bit_cast<IpcHandle>(result_of("sharing GPU memory", driver.cuIpcGetMemHandle, start));
  }

  Capture capture_of(StreamHandle* stream) override {
    auto status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph graph = nullptr;
    const CUgraphNode* last = nullptr;
    std::size_t count = 0;
    const CUresult result =
        driver.cuStreamGetCaptureInfo_v2(raw(stream), &status, &id, &graph, &last, &count);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return {Capture::State::barred};
    check(result, "asking whether a stream captures");
    if (status == CU_STREAM_CAPTURE_STATUS_NONE) return {};
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return {Capture::State::active, UINT64_MAX};
    return {
        Capture::State::active, id + 1, reinterpret_cast<GraphHandle*>(graph),
        std::hash<std::string_view>{}({reinterpret_cast<const char*>(last), count * sizeof(CUgraphNode)})};
  }

  void on_end_of(GraphHandle* graph, void (*notify)(void*), void* argument) override {
    CUuserObject object = nullptr;
    CUresult result =
        driver.cuUserObjectCreate(&object, argument, notify, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (result != CUDA_SUCCESS) {
      notify(argument);
    } else {
      result = driver.cuGraphRetainUserObject(reinterpret_cast<CUgraph>(graph), object, 1,
                                              CU_GRAPH_USER_OBJECT_MOVE);
      if (result != CUDA_SUCCESS) driver.cuUserObjectRelease(object, 1);
    }
    check(result, "tying memory to a graph");
  }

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
    const CUresult result = driver.cuMemHostRegister(pointer_to(start), bytes, CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) return 0;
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
    const auto unload = [](CUmodule each) { driver.cuModuleUnload(each); };
    std::unique_ptr<CUmod_st, decltype(unload)> unless_all_load(module);
    for (std::size_t i = 0; i < names.size(); ++i) {
      CUfunction function = result_of(what, driver.cuModuleGetFunction, module, names[i]);
      // Asking about a kernel ends its lazy loading.
      result_of(what, driver.cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_NUM_REGS, function);
      kernels[i] = reinterpret_cast<KernelHandle*>(function);
    }
    std::ignore = unless_all_load.release();
  }
};

}  // namespace

Device& backend() {
  static constinit CudaDevice instance;
  return instance;
}

}  // namespace ferry::gpu::cuda
