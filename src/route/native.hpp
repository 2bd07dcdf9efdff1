// A host MPI that is GPU-aware itself, and so can be handed device memory between nodes.
#pragma once
#include <optional>

#include "gpu/context.hpp"
#include "layout/buffer.hpp"

namespace ferry::route {

// From FERRY_NATIVE, or else from what the host MPI claims. Ask after MPI_Init.
bool host_mpi_takes_gpu_memory();

// The first byte of a GPU buffer that every such MPI takes as it lies, else 0: it must be
// contiguous, in one allocation from cudaMalloc.
Address start_for_host_mpi(const layout::Buffer& buffer);

// Such an MPI may need a context in whichever thread moves a message on. These need the engine's lock.
void use_context_for_host_mpi(gpu::Context* context);
class ContextForHostMpi {
 public:
  ContextForHostMpi() noexcept {
    if (in_use != nullptr) enter();
  }

 private:
  friend void use_context_for_host_mpi(gpu::Context* context);
  void enter() noexcept;
  static inline gpu::Context* in_use = nullptr;
  std::optional<gpu::Current> current_;
};

}  // namespace ferry::route
