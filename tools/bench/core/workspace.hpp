#pragma once
#include "results.hpp"
#include "workload.hpp"

namespace ferry::bench {

// A rank's GPU and buffers, with room for the largest size.
class Workspace {
 public:
  // Throws if the memory that was asked for cannot be had.
  Workspace(const Task& largest, int gpu_number);

  // Null if the job uses only host memory.
  const Gpu* gpu() const { return gpu_.get(); }

  Carrier carrier(Method method, Mpi& mpi) const;
  // Collective. It does nothing unless the test is one-sided.
  void open_window(Mpi& mpi) const;

 private:
  Task largest_;
  Footprint footprint_;
  std::unique_ptr<Gpu> gpu_;
  Buffer in_, out_;
  std::shared_ptr<std::byte> pinned_in_, pinned_out_;
};

}  // namespace ferry::bench
