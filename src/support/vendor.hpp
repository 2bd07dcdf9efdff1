// Whose GPUs this process works with, and what other software calls them.
#pragma once
#include "support/settings.hpp"

namespace ferry {

struct Vendor {
  bool is_hip;
  const char *toolkit, *library, *monitor;  // for messages
  const char* collectives_library;
  const char* visible_devices;  // the variable
  const char* platform;         // MPI's memory kind, and a part of UCX's and the MPIs' options
  int mpich_gpu_type;           // MPIX_GPU_SUPPORT_CUDA or MPIX_GPU_SUPPORT_HIP
  const char* open_mpi_query;
  const char* mvapich2_switch;
  const char* ucx_module;
  int ucx_memory_type;  // from ucs/memory/memory_type.h
};

// The automatic choice goes by the kernel's drivers, since a program may load its toolkit after MPI_Init.
const Vendor& vendor_of(Toolkit toolkit);
// By FERRY_GPU.
const Vendor& vendor();

}  // namespace ferry
