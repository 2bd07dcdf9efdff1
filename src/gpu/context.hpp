#pragma once
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "gpu/batched_stream.hpp"
#include "gpu/device_pool.hpp"
#include "gpu/events.hpp"
#include "gpu/kernels.hpp"
#include "gpu/memory.hpp"
#include "gpu/stream_dependency.hpp"

namespace ferry::gpu {

// What Ferry holds in one of the application's contexts. A reset destroys all of it inside the
// driver, so nothing here is ever freed: the object stays, dead, and a new one takes its place.
// Not thread-safe, like the rest of this layer unless a declaration says otherwise.
class Context {
 public:
  Context(CUctx_st* handle, std::uint64_t id);

  bool alive() const;
  // Whether it is the one that the CUDA runtime uses on its GPU, as libraries expect.
  bool is_primary() const { return is_primary_; }
  CUctx_st* handle() const { return handle_; }
  // Names the physical GPU, the same in every process. Never 0.
  std::uint64_t gpu() const { return gpu_; }
  bool kernels_reach_pinned_memory() const { return kernels_reach_pinned_memory_; }

  BatchedStream& stream(Traffic traffic);
  Events& events() { return events_; }
  DefaultStream& default_stream() { return default_stream_; }
  DevicePool& pool() { return pool_; }
  Kernels& kernels() { return kernels_; }

 private:
  CUctx_st* handle_;
  std::uint64_t id_;
  std::uint64_t gpu_ = 0;
  bool is_primary_ = false;
  bool kernels_reach_pinned_memory_ = false;
  std::array<std::unique_ptr<BatchedStream>, traffic_kinds> streams_;
  Events events_{*this};
  DefaultStream default_stream_{*this};
  DevicePool pool_{*this};
  Kernels kernels_{*this};
};

// The context to work on pinned or device memory in: its owner, or else one that the process
// already has on that GPU, the calling thread's first.
Context& context_of(const Memory& memory);

// Called when a new context shows that a GPU was reset: host memory may now get the addresses that it had.
inline std::atomic<void (*)()> on_reset{nullptr};

// Makes a context current, and puts the caller's back.
class Current {
 public:
  explicit Current(const Context& context) : Current(context.handle()) {}
  explicit Current(CUctx_st* handle);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

 private:
  bool pushed_ = false;
};

}  // namespace ferry::gpu
