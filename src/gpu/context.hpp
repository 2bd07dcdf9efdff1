#pragma once
#include <atomic>
#include <memory>

#include "gpu/batched_stream.hpp"
#include "gpu/device_pool.hpp"
#include "gpu/fused_queue.hpp"
#include "gpu/stream_dependency.hpp"
#include "support/lock.hpp"

namespace ferry::gpu {

// What Ferry holds in one of the application's contexts. A reset destroys all of it inside the
// driver, so nothing here is ever freed: the object stays, dead, and a new one takes its place.
// It needs the process lock, like the rest of this layer unless a declaration says otherwise.
class Context {
 public:
  Context(ContextHandle* handle, std::uint64_t id);

  // Safe in any thread.
  bool alive() const { return device().has_id(handle_, id_); }
  // Throws unless it is alive.
  const Context& checked() const;
  // Whether it is the one that the vendor's runtime uses on its GPU, as libraries expect.
  bool is_primary() const { return facts_.is_primary; }
  ContextHandle* handle() const { return handle_; }
  // Names the physical GPU, the same in every process. Never 0.
  std::uint64_t gpu() const { return facts_.gpu; }
  // For a buffer in it. Returns true the first time.
  bool note_use() { return !std::exchange(used_, true); }
  bool note_gpu_buffer() { return !std::exchange(has_gpu_buffers_, true); }
  bool under_mps() const { return facts_.under_mps; }
  bool kernels_reach_pinned_memory() const { return facts_.kernels_reach_pinned_memory; }

  unsigned multiprocessors() const { return facts_.multiprocessors; }

  // May give up the lock.
  BatchedStream& stream(Traffic traffic);
  DefaultStream& default_stream() { return default_stream_; }
  DevicePool& pool() { return pool_; }
  Kernels& kernels() { return kernels_; }
  FusedQueue& fused() { return fused_; }

  // Events are reused, and never destroyed. For the first, the context must be current.
  EventHandle* record_event(StreamHandle* stream);
  bool happened(EventHandle* event) const;
  void give_back(EventHandle* event) { spare_events_.push_back(event); }
  // Whether it was reset, or a kernel in it has failed.
  bool has_failed();

 private:
  ContextHandle* handle_;
  std::uint64_t id_;
  ContextFacts facts_;
  bool used_ = false, has_gpu_buffers_ = false;
  std::array<BatchedStream*, traffic_kinds> streams_{};
  std::vector<std::unique_ptr<BatchedStream>> created_streams_;
  std::vector<EventHandle*> spare_events_;
  EventHandle* unrecorded_event_ = nullptr;  // HIP would look at the stream of any other, which may be gone
  DefaultStream default_stream_{*this};
  DevicePool pool_{*this};
  Kernels kernels_{*this};
  FusedQueue fused_{*this};
};

// The context to work on pinned or device memory in: its owner, or else one that the process
// already has on that GPU, the calling thread's first.
Context& context_of(const Memory& memory);

// The live one that was met last, in which this rank then counts as using its GPU; null if there is none.
Context* latest_context();

// Loading waits for every running kernel, so it is best done before the program has launched any. This does
// it if the thread has a context. The driver must be in use.
void load_kernels_early() noexcept;

// Otherwise it is done as a blocking call ends, the first that finds the ranks concurrent. These prepare a
// context's fused copies then, and may give up the lock.
inline auto* const unprepared_contexts = new std::vector<Context*>;
void prepare_contexts() noexcept;
inline void prepare_after_wait() noexcept {
  if (!unprepared_contexts->empty()) prepare_contexts();
}

// Called when a new context shows that a GPU was reset: host memory may now get the addresses that it had.
inline std::atomic<void (*)()> on_reset{nullptr};

// Makes a context current, and puts the caller's back. Meanwhile no call ruins a capture of other streams.
class Current : Immovable {
 public:
  explicit Current(const Context& context) : Current(context.handle()) {}
  explicit Current(ContextHandle* context)
      : entered_(device().enter(context)), capture_mode_(device().relax_capture_mode()) {}
  ~Current() {
    device().restore_capture_mode(capture_mode_);
    if (entered_) device().leave();
  }

 private:
  bool entered_;
  int capture_mode_;
};

// The only way to the calls that can wait for a running kernel. It gives up the process lock, and makes
// the context current. Touch no shared state meanwhile, and look at it again after.
class BlockingScope {
 public:
  explicit BlockingScope(const Context& context) : current_(context) {}
  BlockingCalls* operator->() const { return &device(); }

 private:
  Unlocked unlocked_;
  Current current_;
};

// Frees or closes in such a scope, unless the context has gone and taken the memory with it.
void release(const Context& context, void (BlockingCalls::*call)(Address), Address start) noexcept;

}  // namespace ferry::gpu
