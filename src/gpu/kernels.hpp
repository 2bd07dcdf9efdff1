#pragma once
#include <array>
#include <optional>
#include <span>

#include "gpu/kernels/copy_job.hpp"

struct CUfunc_st;
struct CUstream_st;

namespace ferry::gpu {

class Context;

// Ferry's kernels in one context.
class Kernels {
 public:
  explicit Kernels(Context& context) : context_(context) {}

  // The first call loads them all, because loading waits for every running kernel.
  bool available();
  // The context must be current.
  void copy(std::span<const CopyJob> jobs, CUstream_st* stream);

 private:
  enum Name { copy_one, copy_many, kernel_count };
  void load();
  void launch(Name name, std::size_t blocks, const void* argument, CUstream_st* stream);

  Context& context_;
  std::optional<bool> available_;
  std::array<CUfunc_st*, kernel_count> functions_{};
};

}  // namespace ferry::gpu
