#include "gpu/allocation.hpp"

#include "gpu/context.hpp"
#include "gpu/driver.hpp"
#include "gpu/platform.hpp"

namespace ferry::gpu {
namespace {

Context& context_for_allocating() {
  if (!initialize_and_find_gpu()) throw Error(Fault::device, "there is no GPU to allocate memory on");
  Memory where{.kind = Kind::device, .ordinal = 0};
  check(driver().cuCtxGetCurrent(&where.owner), "finding the current context");
  return context_of(where);
}

}  // namespace

Allocation::Allocation(std::size_t bytes) : context_(&context_for_allocating()) {
  const Current current(*context_);
  CUdeviceptr start = 0;
  if (const CUresult result = driver().cuMemAlloc(&start, bytes); result != CUDA_SUCCESS)
    throw Error(Fault::memory, describe(result, "allocating GPU memory"));
  start_ = start;
}

Allocation::~Allocation() {
  try {
    if (!context_->alive()) return;
    const Current current(*context_);
    driver().cuMemFree(start_);
  } catch (const Error&) {
    // The context is going, and takes the memory with it.
  }
}

}  // namespace ferry::gpu
