#include "support/vendor.hpp"

#include <unistd.h>

namespace ferry {
namespace {

constexpr Vendor nvidia{.is_hip = false,
                        .toolkit = "CUDA",
                        .library = "libcuda.so.1, for CUDA 12 or later",
                        .monitor = "nvidia-smi",
                        .collectives_library = "libnccl.so.2",
                        .visible_devices = "CUDA_VISIBLE_DEVICES",
                        .platform = "cuda",
                        .mpich_gpu_type = 0,
                        .open_mpi_query = "MPIX_Query_cuda_support",
                        .mvapich2_switch = "MV2_USE_CUDA",
                        .ucx_module = "libuct_cuda",
                        .ucx_memory_type = 1};
constexpr Vendor amd{.is_hip = true,
                     .toolkit = "HIP",
                     .library = "libamdhip64, of ROCm 6 or 7",
                     .monitor = "rocm-smi",
                     .collectives_library = "librccl.so.1",
                     .visible_devices = "ROCR_VISIBLE_DEVICES",
                     .platform = "rocm",
                     .mpich_gpu_type = 2,
                     .open_mpi_query = "MPIX_Query_rocm_support",
                     .mvapich2_switch = "MV2_USE_ROCM",
                     .ucx_module = "libuct_rocm",
                     .ucx_memory_type = 3};

bool has_only_amd_gpus() {
  const auto exists = [](const char* path) { return access(path, F_OK) == 0; };
  return exists("/dev/kfd") && !exists("/dev/nvidiactl") && !exists("/proc/driver/nvidia");
}

}  // namespace

const Vendor& vendor_of(Toolkit toolkit) {
  const bool is_hip = toolkit == Toolkit::automatic ? has_only_amd_gpus() : toolkit == Toolkit::hip;
  return is_hip ? amd : nvidia;
}

const Vendor& vendor() {
  static const Vendor& chosen = vendor_of(settings().gpu);
  return chosen;
}

}  // namespace ferry
