#pragma once
#include <vector>

#include "gpu/allocation.hpp"
#include "rma/access_queue.hpp"
#include "rma/host_mirror.hpp"
#include "rma/service.hpp"
#include "rma/staged_access.hpp"

namespace ferry::rma {

// What Ferry keeps for one of the user's windows. One in host memory gets it at its first lock or
// staged call, if the process uses a GPU.
struct Window {
  void keep(std::shared_ptr<StagedAccess> access);
  void drop_delivered();

  AccessQueue queue;
  std::vector<std::shared_ptr<StagedAccess>> staged;
  std::size_t staged_bytes = 0;  // at least what those hold
  Epochs epochs;
  std::unique_ptr<Service> service;
  bool has_host_targets = true;
  std::optional<HostMirror> mirror;

  // What the user's window is, where the host MPI's is something else.
  struct Appearance {
    void* base;
    MPI_Aint bytes;
    int flavor;
  };
  std::optional<Appearance> appearance;

  // Memory that goes with the window. Freeing a GPU's waits for kernels, so do it without the lock.
  std::unique_ptr<gpu::Allocation> on_gpu;
  std::unique_ptr<std::byte[]> on_host;
  std::uint64_t spare = 0;  // for the host MPI to expose in place of memory that Ferry serves
  bool spare_attached = false;
};

// Whether Ferry keeps anything for a window, and whether it serves one. These need no lock.
bool any_windows();
bool any_served_windows();
// Null if Ferry keeps nothing for it.
Window* find_window(MPI_Win handle);
Window& window_for(MPI_Win handle);
void enter_window(MPI_Win handle, std::unique_ptr<Window> window);
std::unique_ptr<Window> remove_window(MPI_Win handle);

}  // namespace ferry::rma
