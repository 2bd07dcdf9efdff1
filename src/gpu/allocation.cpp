#include "gpu/allocation.hpp"

#include "gpu/context.hpp"
#include "gpu/platform.hpp"

namespace ferry::gpu {
namespace {

Context& context_for_allocating() {
  if (!initialize_and_find_gpu()) throw Error(Fault::device, "there is no GPU to allocate memory on");
  return context_of({.kind = Kind::device, .ordinal = 0, .owner = device().current_context()});
}

}  // namespace

Allocation::Allocation(std::size_t bytes)
    : context_(&context_for_allocating()),
      start_(BlockingScope(*context_)->allocate(bytes, "allocating GPU memory")) {}

Allocation::~Allocation() { release(*context_, &BlockingCalls::free, start_); }

}  // namespace ferry::gpu
