// A host MPI that is GPU-aware itself, and so can be handed device memory between nodes.
#pragma once
#include <atomic>
#include <optional>

#include "gpu/context.hpp"
#include "layout/buffer.hpp"

namespace ferry::compat {

// From FERRY_NATIVE, or else from what the host MPI claims and its transport bears out. Ask after MPI_Init.
bool host_mpi_takes_gpu_memory();

// Whether that is the better way for a message of this size. Without GDRCopy, a small one takes
// such an MPI longer than `eager` takes, and its send waits for the receiver.
bool suits_gpu_aware_mpi(std::size_t bytes);

// The first byte of a GPU buffer that every such MPI takes as it lies, else 0: it must be
// contiguous, in one plain device allocation.
Address start_for_host_mpi(const layout::Buffer& buffer);

// After a reset, host memory may get addresses that the host MPI has known as a GPU's.
class ResetWatch {
 public:
  // Call before the host MPI is given any buffer.
  static void look() {
    if (const gpu::Context* context = watched.load(std::memory_order_acquire)) look_at(*context);
  }

 private:
  friend bool host_mpi_may_use(gpu::Context* context);
  static void look_at(const gpu::Context& context);
  static inline std::atomic<const gpu::Context*> watched{nullptr};
};

// The rest needs the lock.

// The host MPI gets GPU memory in messages only. Its collectives may hang if the ranks' kinds of memory
// differ.
//
// Whether the host MPI may be given memory of this context. UCX, in every version, keeps streams in the first
// that it meets, and crashes once that is reset, so only one primary context ever qualifies. Each such buffer
// must also go through `check_ucx_cache`.
bool host_mpi_may_use(gpu::Context* context);

// Makes that context current, which the host MPI may need in whichever thread moves a message on.
class ContextForHostMpi {
 public:
  ContextForHostMpi() noexcept {
    if (in_use != nullptr) enter();
  }

 private:
  friend bool host_mpi_may_use(gpu::Context* context);
  void enter() noexcept;
  static inline gpu::Context* in_use = nullptr;
  std::optional<gpu::Current> current_;
};

}  // namespace ferry::compat
