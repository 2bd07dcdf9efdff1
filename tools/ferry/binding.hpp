// Gives each rank of a node a GPU.
#pragma once

namespace ferry::command {

// Reorders CUDA_VISIBLE_DEVICES so that this rank's GPU is device 0. It asks a child process for the
// GPUs, so the simulator must be in LD_PRELOAD by then, if it is to be used.
void bind_gpu();

// That child: prints "gpu PCI_ADDRESS" for each visible device, in order.
void list_gpus();
inline constexpr const char* list_gpus_option = "--internal-gpus";

}  // namespace ferry::command
