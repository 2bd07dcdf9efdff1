#include "switches.hpp"

#include "support/vendor.hpp"

#include <array>

namespace ferry::command {

std::span<const Switch> default_switches() {
  static const std::array switches{
      // Each application has a switch of its own. MPICH_GPU_SUPPORT_ENABLED is the MPI's, and aborts some.
      Switch{"SLATE_GPU_AWARE_MPI", "1"},
      Switch{"MPI4JAX_USE_CUDA_MPI", "1"},
      Switch{"GMX_FORCE_GPU_AWARE_MPI", "1"},
      Switch{"TPETRA_ASSUME_GPU_AWARE_MPI", "1"},
      Switch{vendor().is_hip ? "JULIA_MPI_HAS_ROCM" : "JULIA_MPI_HAS_CUDA", "true"},
      Switch{"PYLOPS_MPI_CUDA_AWARE", "1"},
  };
  return switches;
}

}  // namespace ferry::command
