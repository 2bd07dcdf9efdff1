#include <unistd.h>

#include <string_view>

#include "gpu/context.hpp"
#include "gpu/hip/memory.hpp"
#include "gpu/hip/runtime.hpp"
#include "gpu/kernel_images.hpp"
#include "gpu/platform.hpp"
#include "support/mapping.hpp"

namespace ferry::gpu::hip {

Inspector& inspector();

namespace {

// Those that `enter` has left. It has no destructor, so that it still works while the thread exits.
struct EarlierDevices {
  std::array<int, 32> ordinals;
  std::size_t count;
};
thread_local constinit EarlierDevices earlier_devices{};

// ROCm has a handle for the default stream only from 6.2.
StreamHandle* raw(StreamHandle* stream) { return stream == legacy_stream() ? nullptr : stream; }

int current_device() { return result_of("finding the current GPU", runtime.hipGetDevice); }

// The partitions of one GPU, and GPUs without a serial number, share a UUID.
std::uint64_t identity_of(int ordinal) {
  return std::hash<std::string>{}(uuid_of(ordinal) + pci_address_of(ordinal)) | 1U;
}

std::optional<int> ordinal_with(std::uint64_t identity) {
  for (int ordinal = result_of("counting the GPUs", runtime.hipGetDeviceCount); ordinal-- > 0;) {
    if (identity_of(ordinal) == identity) return ordinal;
  }
  return std::nullopt;
}

bool succeeds(Status status) { return forgotten(status) == Status::success; }

bool is_ready(Status status, const char* what) {
  if (forgotten(status) != Status::not_ready) check(status, what);
  return status == Status::success;
}

// HIP would register it twice.
Status register_once(Address start, std::size_t bytes) {
  return kind_at(start) == Kind::pinned
             ? Status::success
             : runtime.hipHostRegister(pointer_to(start), bytes, portable_and_mapped);
}

Address address_on_gpu(Address on_host) {
  void* on_gpu = nullptr;
  return succeeds(runtime.hipHostGetDevicePointer(&on_gpu, pointer_to(on_host), 0)) ? address_of(on_gpu) : 0;
}

// That depends on the kernel's driver, and HIP's attribute denies it for every discrete GPU. The page stays,
// since unregistering waits for every stream.
bool registered_memory_keeps_its_address() {
  static const auto* const page = new Mapping(page_bytes());
  return succeeds(register_once(page->start(), page->bytes())) &&
         address_on_gpu(page->start()) == page->start();
}

StreamHandle* new_stream(unsigned flags, int priority) {
  return result_of("creating a stream", runtime.hipStreamCreateWithPriority, flags, priority);
}

[[noreturn]] void refuse_virtual_memory() {
  throw Error(Fault::device, "virtual memory is not shared through HIP");
}

class HipDevice final : public Device {
  // The program may load the runtime at any time.
  bool load() override { return true; }
  Inspector& inspector() override { return hip::inspector(); }
  Kind kind_of(Address address) override { return kind_at(address); }
  Memory locate(Address address) override { return memory_at(address); }

  bool profiler_is_listening() override { return false; }
  void push_range(const char*) override {}
  void pop_range() override {}

  State state() noexcept override try {
    if (!is_initialized()) return State::unused;
    int count = 0;
    const Status status = forgotten(runtime.hipGetDeviceCount(&count));
    if (status == Status::no_device) return State::unused;
    return status == Status::success ? State::ready : State::failed;
  } catch (...) {
    return State::unused;
  }

  // A package may bring the only runtime that there is.
  bool initialize() noexcept override try {
    if (!load_runtime()) return access("/dev/kfd", R_OK | W_OK) == 0;
    return result_of("counting the GPUs", runtime.hipGetDeviceCount) > 0;
  } catch (...) {
    return false;
  }

  int relax_capture_mode() noexcept override {
    int mode = relaxed_capture;
    forgotten(runtime.hipThreadExchangeStreamCaptureMode(&mode));
    return mode;
  }

  void restore_capture_mode(int mode) noexcept override {
    if (mode != relaxed_capture) forgotten(runtime.hipThreadExchangeStreamCaptureMode(&mode));
  }

  ContextHandle* current_context() override {
    return is_initialized() ? context_for(current_device()) : nullptr;
  }

  ContextHandle* context_on(int ordinal) override {
    if (!is_bound())
      throw Error(Fault::device, "there is no HIP runtime; load ROCm's module, or set ROCM_PATH");
    return context_for(ordinal);
  }

  ContextHandle* context_of(StreamHandle* stream) override {
    constexpr const char* what = "finding the GPU of the thread's stream";
    if (!is_initialized()) throw Error(Fault::device, std::string(what) + " failed: HIP is not in use");
    int ordinal = 0;
    check(runtime.hipStreamGetDevice(raw(stream), &ordinal), what);
    return context_for(ordinal);
  }

  std::uint64_t id_of(ContextHandle* context) override {
    const Current current(context);
    return generation_of(ordinal_of(context));
  }

  bool has_id(ContextHandle* context, std::uint64_t id) noexcept override {
    return has_generation(ordinal_of(context), id);
  }

  // An AMD GPU runs the kernels of several processes at once.
  ContextFacts facts_of(ContextHandle* context) override {
    const int ordinal = ordinal_of(context);
    return {identity_of(ordinal), true, registered_memory_keeps_its_address(), true,
            narrow<unsigned>(result_of("identifying the GPU", runtime.hipDeviceGetAttribute,
                                       DeviceAttribute::multiprocessors, ordinal))};
  }

  std::string label_of(std::uint64_t gpu) override {
    const auto ordinal = is_initialized() ? ordinal_with(gpu) : std::nullopt;
    return ordinal ? uuid_of(*ordinal) : "";
  }

  bool may_reach(std::uint64_t gpu) override {
    const int own = current_device();
    const int other = ordinal_with(gpu).value_or(own);
    return other == own ||
           result_of("asking about peer access", runtime.hipDeviceCanAccessPeer, own, other) != 0;
  }

  bool enter(ContextHandle* context) override {
    const int current = current_device();
    if (current == ordinal_of(context)) return false;
    earlier_devices.ordinals.at(earlier_devices.count) = current;
    check(runtime.hipSetDevice(ordinal_of(context)), "choosing a buffer's GPU");
    ++earlier_devices.count;
    return true;
  }

  void leave() noexcept override {
    forgotten(runtime.hipSetDevice(earlier_devices.ordinals[--earlier_devices.count]));
  }

  void copy(const Rows& rows, bool, StreamHandle* stream) override {
    void* const to = pointer_to(rows.to.at);
    const void* const from = pointer_to(rows.from.at);
    if (rows.peer != nullptr)
      return check(runtime.hipMemcpyPeerAsync(to, current_device(), from, ordinal_of(rows.peer), rows.width,
                                              raw(stream)),
                   "copying between GPUs");
    check(rows.count > 1 ? runtime.hipMemcpy2DAsync(to, rows.to.pitch, from, rows.from.pitch, rows.width,
                                                    rows.count, direction_of(to, from), raw(stream))
                         : runtime.hipMemcpyAsync(to, from, rows.width, copy_by_addresses, raw(stream)),
          "copying GPU memory");
  }

  void launch(KernelHandle* kernel, unsigned blocks, unsigned threads, void** arguments,
              StreamHandle* stream) override {
    check(runtime.hipModuleLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, raw(stream), arguments,
                                        nullptr),
          "launching a kernel");
  }

  // HIP's wait for a word is a kernel that polls, and a capture leaves it out.
  bool queue(std::span<const WordOperation>, StreamHandle*) noexcept override { return true; }

  bool write_flag(Address flag, std::uint64_t value, StreamHandle* stream) noexcept override {
    return succeeds(runtime.hipStreamWriteValue64(raw(stream), pointer_to(flag), value, 0));
  }

  bool idle(StreamHandle* stream, const char* what) override {
    return is_ready(runtime.hipStreamQuery(raw(stream)), what);
  }

  StreamHandle* create_blocking_stream() override { return new_stream(0, 0); }
  void destroy_stream(StreamHandle* stream) noexcept override { forgotten(runtime.hipStreamDestroy(stream)); }

  EventHandle* create_event() override {
    return result_of("creating an event", runtime.hipEventCreateWithFlags, event_without_timing);
  }

  void record(EventHandle* event, StreamHandle* stream) override {
    check(runtime.hipEventRecord(event, raw(stream)), "following the application's stream");
  }

  bool happened(EventHandle* event) override {
    return is_ready(runtime.hipEventQuery(event), "waiting for the application's stream");
  }

  void wait_for(EventHandle* event, StreamHandle* stream) override {
    check(runtime.hipStreamWaitEvent(raw(stream), event, 0), "following the application's stream");
  }

  IpcHandle export_ipc(Address start) override {
    IpcHandle handle{};
    const Status status = forgotten(runtime.hipIpcGetMemHandle(&handle, pointer_to(start)));
    if (status != Status::success && status != Status::out_of_memory) note_unexportable(start);
    check(status, "sharing GPU memory");
    return handle;
  }

  ExportKind export_kind_of(Address) noexcept override { return ExportKind::none; }
  MappedPart part_at(Address) override { refuse_virtual_memory(); }
  Descriptor export_part(Address) override { refuse_virtual_memory(); }
  Address open_parts(std::size_t, const std::function<SizedDescriptor(std::size_t)>&) override {
    refuse_virtual_memory();
  }
  void close_parts(Address, std::size_t) noexcept override {}

  Capture capture_of(StreamHandle* stream) override {
    auto state = CaptureStatus::none;
    unsigned long long id = 0;
    GraphHandle* graph = nullptr;
    GraphNode* const* last = nullptr;
    std::size_t count = 0;
    const Status status =
        forgotten(runtime.hipStreamGetCaptureInfo_v2(raw(stream), &state, &id, &graph, &last, &count));
    if (status == Status::capture_implicit) return {Capture::State::barred};
    check(status, "asking whether a stream captures");
    if (state == CaptureStatus::none) return {};
    if (state != CaptureStatus::active) return {Capture::State::active, UINT64_MAX};
    return {Capture::State::active, id + 1, graph,
            std::hash<std::string_view>{}({reinterpret_cast<const char*>(last), count * sizeof(void*)})};
  }

  void on_end_of(GraphHandle* graph, void (*notify)(void*), void* argument) override {
    UserObject* object = nullptr;
    Status status =
        forgotten(runtime.hipUserObjectCreate(&object, argument, notify, 1, destructor_unsynchronized));
    if (status != Status::success) {
      notify(argument);
    } else {
      status = forgotten(runtime.hipGraphRetainUserObject(graph, object, 1, move_user_object));
      if (status != Status::success) forgotten(runtime.hipUserObjectRelease(object, 1));
    }
    check(status, "tying memory to a graph");
  }

  void free(Address start) noexcept override { forgotten(runtime.hipFree(pointer_to(start))); }
  void close_ipc(Address start) noexcept override {
    forgotten(runtime.hipIpcCloseMemHandle(pointer_to(start)));
  }

  // A running kernel sees another GPU's writes only in uncached memory.
  Address allocate(std::size_t bytes, const char* what) override {
    void* start = nullptr;
    check(polling_is_withheld() ? runtime.hipMalloc(&start, bytes)
                                : runtime.hipExtMallocWithFlags(&start, bytes, uncached_memory),
          what, Fault::memory);
    return address_of(start);
  }

  void pin(Address start, std::size_t bytes) override {
    check(register_once(start, bytes), "pinning host memory", Fault::memory);
  }

  Address map_flag(Address start, std::size_t bytes) noexcept override try {
    return !polling_is_withheld() && succeeds(register_once(start, bytes)) ? address_on_gpu(start) : 0;
  } catch (...) {
    return 0;
  }

  Address open_ipc(const IpcHandle& handle) override {
    void* start = nullptr;
    const Status status = forgotten(runtime.hipIpcOpenMemHandle(&start, handle, lazy_peer_access));
    if (status == Status::already_mapped) return 0;
    check(status, "mapping a peer's GPU memory");
    return address_of(start);
  }

  StreamHandle* create_stream(bool urgent) override {
    int least = 0, priority = 0;
    if (urgent) forgotten(runtime.hipDeviceGetStreamPriorityRange(&least, &priority));
    return new_stream(non_blocking_stream, priority);
  }

  void load_kernels(std::span<const char* const> names, std::span<KernelHandle*> kernels) override {
    constexpr const char* what = "loading Ferry's kernels";
    if (ferry_hip_bundle[0] == 0)
      throw Error(Fault::device, "Ferry was built without a compiler for AMD GPUs");
    const auto unload = [](Module* each) { forgotten(runtime.hipModuleUnload(each)); };
    std::unique_ptr<Module, decltype(unload)> module(
        result_of(what, runtime.hipModuleLoadData, ferry_hip_bundle));
    for (std::size_t i = 0; i < names.size(); ++i)
      kernels[i] = result_of(what, runtime.hipModuleGetFunction, module.get(), names[i]);
    std::ignore = module.release();
  }
};

}  // namespace

Device& backend() {
  static constinit HipDevice instance;
  return instance;
}

}  // namespace ferry::gpu::hip
