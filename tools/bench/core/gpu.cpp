#include "gpu.hpp"

#include <dlfcn.h>

#include "add_kernel.hpp"
#include "support/numbers.hpp"
#include "support/vendor.hpp"

namespace ferry::bench {

Gpu::Gpu(int number) : driver_(vendor().is_hip ? hip_driver(number) : cuda_driver(number)) {}

std::string Gpu::name() const { return driver_->name(); }

bool Gpu::is_simulated() const { return dlsym(RTLD_DEFAULT, "cuSimHostAddress") != nullptr; }

std::shared_ptr<std::byte> Gpu::allocate(Memory memory, std::size_t bytes) const {
  return driver_->allocate(memory, bytes);
}

void Gpu::download(std::byte* to, const std::byte* base, const Region& region) const {
  if (region.width > 0)
    driver_->copy({to, region.width, base + region.offset, region.pitch, region.width, region.rows});
}

void Gpu::upload(std::byte* base, const Region& region, const std::byte* from) const {
  if (region.width > 0)
    driver_->copy({base + region.offset, region.pitch, from, region.width, region.width, region.rows});
}

void Gpu::add(std::byte* to, const std::byte* left, const std::byte* right, std::size_t bytes) const {
  AddJob job{address_of(to), address_of(left), address_of(right), bytes};
  driver_->launch_add(static_cast<unsigned>(bytes / sizeof(float) / gpu::block_threads + 1),
                      gpu::block_threads, &job);
}

void Gpu::synchronize() const { driver_->synchronize(); }

}  // namespace ferry::bench
