#include "compat/gpu_aware_mpi.hpp"

#include <mpi.h>

#include "compat/gpu_claim.hpp"
#include "compat/ucx_cache.hpp"
#include "support/settings.hpp"

namespace ferry::compat {

bool host_mpi_takes_gpu_memory() {
  if (settings().native != Choice::automatic) return settings().native == Choice::on;
  return host_mpi_claims_gpu_support().value_or(false) && !obstacle_to_claim(host_mpi_description());
}

bool suits_gpu_aware_mpi(std::size_t bytes) {
  static const bool has_gdrcopy = gdrcopy_is_in_use();
  if (settings().native_threshold != 0) return bytes >= settings().native_threshold;
  return has_gdrcopy || bytes > settings().eager_limit;
}

Address start_for_host_mpi(const layout::Buffer& buffer) {
  const Address start = buffer.contiguous_start();
  return start != 0 && buffer.runs().front().memory.exportable ? start : 0;
}

bool host_mpi_may_use(gpu::Context* context) {
  gpu::Context*& in_use = ContextForHostMpi::in_use;
  if (in_use == nullptr && context != nullptr && context->is_primary())
    ResetWatch::watched = in_use = context;
  return context != nullptr && context == in_use && context->alive();
}

void ResetWatch::look_at(const gpu::Context& context) {
  if (context.alive()) return;
  switch_ucx_cache_off();
  watched = nullptr;
}

void ContextForHostMpi::enter() noexcept {
  try {
    if (in_use->alive()) current_.emplace(*in_use);
  } catch (const Error&) {
    return;  // the copies that need it will fail, and say why
  }
}

}  // namespace ferry::compat
