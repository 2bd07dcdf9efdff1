// What Ferry needs of a GPU vendor. A folder for each implements it, and nothing else names the vendor's API.
// Every call is safe in any thread. One that works on a stream, an event or an allocation needs its context
// current. Unless it is noexcept or says otherwise, it throws if the driver refuses: a memory error if that
// is the cause, and else a device error.
#pragma once
#include <array>
#include <functional>
#include <span>
#include <string>

#include "gpu/memory.hpp"
#include "gpu/rows.hpp"
#include "support/descriptor_server.hpp"

namespace ferry::gpu {

class Inspector;
struct StreamHandle;
struct EventHandle;
struct KernelHandle;
struct GraphHandle;
using IpcHandle = std::array<char, 64>;

// What programs pass for the default stream that all threads share, and for a thread's own.
inline StreamHandle* legacy_stream() { return reinterpret_cast<StreamHandle*>(1); }
inline StreamHandle* per_thread_stream() { return reinterpret_cast<StreamHandle*>(2); }

struct ContextFacts {
  std::uint64_t gpu = 0;  // names the physical GPU, the same in every process; never 0
  bool is_primary = false;
  bool kernels_reach_pinned_memory = false;
  bool under_mps = false;  // its kernels run beside those of other processes for which that holds
  unsigned multiprocessors = 1;
};

struct Capture {
  // The default stream is `barred` while a blocking stream captures: any use of it would ruin that capture.
  enum class State { none, active, barred } state = State::none;
  std::uint64_t id = 0;          // 0 unless it is active
  GraphHandle* graph = nullptr;  // null too once the capture is ruined
  std::uint64_t position = 0;    // changes as the stream is given work
};

// A stream writes a 32-bit word in pinned memory, or waits until that has the value. It holds no processor.
struct WordOperation {
  Address word;
  std::uint32_t value;
  bool waits;
};

// How another process maps memory: by an IPC handle, or if its owner has allowed that, by a file descriptor
// for each part of a range of virtual memory.
enum class ExportKind : std::uint32_t { none, ipc, virtual_memory };

// One physical allocation, where it is mapped.
struct MappedPart {
  Address start;
  std::size_t bytes;
  std::uint64_t id;
};

// The calls that can wait for a running kernel. Only a `BlockingScope` gives them out.
class BlockingCalls {
 public:
  // These two throw a memory error. Pinning is for every context, and what is pinned already counts.
  virtual Address allocate(std::size_t bytes, const char* what) = 0;
  virtual void pin(Address start, std::size_t bytes) = 0;
  virtual void free(Address start) noexcept = 0;
  // Pins host memory for `write_flag`, and returns its address on the GPU, or 0.
  virtual Address map_flag(Address start, std::size_t bytes) noexcept = 0;
  // Returns 0 if an earlier mapping is in the way.
  virtual Address open_ipc(const IpcHandle& handle) = 0;
  virtual void close_ipc(Address start) noexcept = 0;
  // Maps side by side the parts that `part_at` gives for their offsets.
  virtual Address open_parts(std::size_t bytes,
                             const std::function<SizedDescriptor(std::size_t)>& part_at) = 0;
  // It does not wait for the default stream. An urgent one has the highest priority.
  virtual StreamHandle* create_stream(bool urgent) = 0;
  // Loads them so fully that no launch will wait.
  virtual void load_kernels(std::span<const char* const> names, std::span<KernelHandle*> kernels) = 0;
};

class Device : BlockingCalls {
  friend class BlockingScope;

 public:
  enum class State { unused, ready, failed };

  // Binds the driver without initialising it. If there is none, only this group may be called.
  virtual bool load() = 0;
  virtual Kind kind_of(Address address) = 0;
  virtual Memory locate(Address address) = 0;
  virtual Inspector& inspector() = 0;
  // Ranges for the vendor's profiler.
  virtual bool profiler_is_listening() = 0;
  virtual void push_range(const char* name) = 0;
  virtual void pop_range() = 0;

  // Unused until the application initialises the driver, and if there is no GPU.
  virtual State state() noexcept = 0;
  // Returns whether there is a GPU.
  virtual bool initialize() noexcept = 0;
  // Keeps the thread's calls from ruining a capture of other streams. Returns what restores its mode.
  virtual int relax_capture_mode() noexcept = 0;
  virtual void restore_capture_mode(int mode) noexcept = 0;

  // Null if the thread has none.
  virtual ContextHandle* current_context() = 0;
  // The thread's context if it is on that GPU, else the primary one.
  virtual ContextHandle* context_on(int ordinal) = 0;
  virtual ContextHandle* context_of(StreamHandle* stream) = 0;
  // A reset may keep the handle, but changes the id.
  virtual std::uint64_t id_of(ContextHandle* context) = 0;
  virtual bool has_id(ContextHandle* context, std::uint64_t id) noexcept = 0;
  // The context must be current.
  virtual ContextFacts facts_of(ContextHandle* context) = 0;
  // As the vendor's tools spell its UUID. Empty if this process cannot see that GPU.
  virtual std::string label_of(std::uint64_t gpu) = 0;
  // False if the current context's GPU is known to have no peer access to that one.
  virtual bool may_reach(std::uint64_t gpu) = 0;
  // Makes it current. Returns false if it was already, and so needs no `leave`.
  virtual bool enter(ContextHandle* context) = 0;
  virtual void leave() noexcept = 0;

  virtual void copy(const Rows& rows, bool upload, StreamHandle* stream) = 0;
  virtual void launch(KernelHandle* kernel, unsigned blocks, unsigned threads, void** arguments,
                      StreamHandle* stream) = 0;
  // Returns false if not all could be queued. A vendor whose waits would hold a processor queues none, and
  // returns true: the kernel that follows waits for the same words.
  virtual bool queue(std::span<const WordOperation> operations, StreamHandle* stream) noexcept = 0;
  // Queues a write to the word at `flag`. Returns false if that cannot be done.
  virtual bool write_flag(Address flag, std::uint64_t value, StreamHandle* stream) noexcept = 0;
  // If work on the stream failed, the error begins with `what`.
  virtual bool idle(StreamHandle* stream, const char* what) = 0;
  virtual StreamHandle* create_blocking_stream() = 0;
  virtual void destroy_stream(StreamHandle* stream) noexcept = 0;
  virtual EventHandle* create_event() = 0;
  virtual void record(EventHandle* event, StreamHandle* stream) = 0;
  virtual bool happened(EventHandle* event) = 0;
  virtual void wait_for(EventHandle* event, StreamHandle* stream) = 0;
  virtual IpcHandle export_ipc(Address start) = 0;
  // For memory that has no owner.
  virtual ExportKind export_kind_of(Address address) noexcept = 0;
  virtual MappedPart part_at(Address address) = 0;
  virtual Descriptor export_part(Address start) = 0;
  // These mappings outlast a context. Closing one can wait for a running kernel.
  virtual void close_parts(Address start, std::size_t bytes) noexcept = 0;
  virtual Capture capture_of(StreamHandle* stream) = 0;
  // Has `notify` called, in any thread, once the graph and all that was made from it are gone, or if this
  // throws.
  virtual void on_end_of(GraphHandle* graph, void (*notify)(void*), void* argument) = 0;
};

// That of `vendor()`.
Device& device();

}  // namespace ferry::gpu
