#include "compat/gpu_aware_mpi.hpp"

#include <dlfcn.h>

#include "compat/ucx.hpp"
#include "compat/ucx_cache.hpp"
#include "support/settings.hpp"

namespace ferry::compat {
namespace {

// Ferry defines the plain name too, so it looks past itself.
bool claims_gpu_support() {
  void* query = dlsym(RTLD_DEFAULT, "PMPIX_Query_cuda_support");
  if (query == nullptr) query = dlsym(RTLD_NEXT, "MPIX_Query_cuda_support");
  return query != nullptr && reinterpret_cast<int (*)()>(query)() == 1;
}

// Open MPI 4 makes its claim even then. The parameter may have come from any of its files.
bool switched_off_in_open_mpi() {
  const auto* const parameter = static_cast<const bool*>(dlsym(RTLD_DEFAULT, "opal_cuda_support"));
  return parameter != nullptr && !*parameter;
}

// Open MPI 4 and 5 also make it when UCX, beneath it, would crash on a GPU address.
bool ucx_lacks_gpu_support() {
  return ucx_is_loaded() && !(ucx_tls_allows_cuda() && ucx_cache_is_within_reach());
}

}  // namespace

bool host_mpi_takes_gpu_memory() {
  if (settings().native != Choice::automatic) return settings().native == Choice::on;
  return claims_gpu_support() && !switched_off_in_open_mpi() && !ucx_lacks_gpu_support();
}

bool suits_gpu_aware_mpi(std::size_t bytes) {
  static const bool has_gdrcopy = gdrcopy_is_loaded();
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
