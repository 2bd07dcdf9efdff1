#pragma once
#include "rma/creation.hpp"
#include "rma/window.hpp"

namespace ferry::rma {

// A stretch of memory, bound if it is a GPU's.
layout::Buffer memory_at(const void* base, MPI_Aint bytes, bool on_gpu);

// One rank's steps in making a window. After a local failure it still takes those that the others wait
// for, and then fails. Use it without the lock.
class WindowBuilder {
 public:
  WindowBuilder(const WindowArguments& args, int flavor);

  void use(void* base, bool on_gpu);
  // False if the info asks for host memory. An unknown kind fails like GPU memory that cannot be had.
  bool allocate_on_gpu_if_asked();
  void allocate_on_host();
  void* base() const { return window_->appearance->base; }

  // Collective. Returns whether any rank has GPU memory.
  bool survey_ranks();
  // Collective, after the survey.
  int make_with_service();
  // For GPU memory among ranks that may be without Ferry: this one makes the call that they do.
  int make_with_mirror();

 private:
  // What the ranks have among them. Each is the largest.
  struct Survey {
    std::int64_t on_gpu, on_host, failed, uses_gpu;
  };

  template <class Work>
  void attempt(const Work& work);
  bool dynamic() const { return window_->appearance->flavor == MPI_WIN_FLAVOR_DYNAMIC; }
  int host_mpi_creates(MPI_Comm comm) const;
  bool host_mpi_exposes_host_memory();
  bool try_window_on_copy();
  std::byte* host_mpi_allocates(MPI_Aint bytes) const;
  int enter();

  const WindowArguments& args_;
  std::unique_ptr<Window> window_ = std::make_unique<Window>();
  bool on_gpu_ = false;
  layout::Buffer memory_;
  Survey survey_{};
  OperationContext op_;
};

}  // namespace ferry::rma
