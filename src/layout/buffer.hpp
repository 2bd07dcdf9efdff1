#pragma once
#include "gpu/memory.hpp"
#include "gpu/stream_dependency.hpp"
#include "layout/layout.hpp"
#include "support/small_list.hpp"

namespace ferry::layout {

// A stretch of a message, in packed order, that lies in one allocation or in pageable memory.
struct Run {
  std::size_t start = 0;
  std::size_t bytes = 0;
  Address base = 0;  // what the layout's offsets are added to
  gpu::Memory memory;
  bool cpu_only = false;  // partly pinned, which the driver refuses to copy
};

// A message's bytes: their layout, and the memory that each lies in. It does not own the memory.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Layout layout, SmallList<Run>&& runs) : layout_(std::move(layout)), runs_(std::move(runs)) {}
  // Contiguous bytes in known memory.
  Buffer(Address start, std::size_t bytes, const gpu::Memory& memory = {});

  // A layout that lies in one allocation.
  static Buffer in_one_run(Address base, Layout layout, const gpu::Memory& memory, bool cpu_only = false);
  // Classifies by the addresses that the layout touches. Safe in any thread. Throws if a block
  // runs past the end of a GPU allocation.
  static Buffer locate(Address base, Layout layout);

  const Layout& layout() const { return layout_; }
  std::size_t bytes() const { return layout_.bytes(); }
  const SmallList<Run>& runs() const { return runs_; }
  const Run& run_at(std::size_t position) const;
  // The stretch from packed position `start` on, given the layout that it has from `shift` past the base.
  Buffer part(std::size_t start, Layout layout, std::int64_t shift = 0) const;
  bool touches_gpu() const;
  bool all_on_gpu() const;
  bool pinned() const { return runs_.size() == 1 && runs_.front().memory.kind == gpu::Kind::pinned; }
  // The first byte of a contiguous buffer in one allocation, else 0.
  Address contiguous_start() const;
  // The first byte of a buffer that the host can use as it is, else 0.
  Address contiguous_on_host() const;

  // Ties the GPU memory to its contexts, which depends on the calling thread.
  void bind();
  // Binds, and marks the work that the buffer's default streams hold now.
  gpu::StreamDependency dependency(bool blocking = false);
  // The same for a bound buffer, into a dependency that may cover other buffers too.
  void add_to(gpu::StreamDependency& dependency, bool blocking = false) const;
  // Where the buffer's copies are made; null for pageable memory.
  gpu::Context* context() const;

 private:
  Layout layout_;
  SmallList<Run> runs_;
};

}  // namespace ferry::layout
