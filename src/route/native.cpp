#include "route/native.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "support/loaded_object.hpp"
#include "support/process.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry::route {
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

bool is_loaded(std::string_view library) {
  return std::ranges::any_of(LoadedObject::all(), [&](const LoadedObject& object) {
    return object.path().find(library) != std::string::npos;
  });
}

// Open MPI also makes it when UCX, beneath it, would crash on a GPU address.
bool ucx_lacks_gpu_support() {
  if (!is_loaded("libucp.so")) return false;
  const std::string transports = normalized(environment_variable("UCX_TLS"));
  const bool names_cuda = std::ranges::any_of(words_of(transports), [](const std::string& word) {
    return word.ends_with("cuda") || word.ends_with("cuda_copy");
  });
  const bool allowed =
      transports.starts_with('^') ? !names_cuda : names_cuda || transports.empty() || transports == "all";
  return !allowed || !is_loaded("libuct_cuda");
}

}  // namespace

bool host_mpi_takes_gpu_memory() {
  if (settings().native != Choice::automatic) return settings().native == Choice::on;
  return claims_gpu_support() && !switched_off_in_open_mpi() && !ucx_lacks_gpu_support();
}

bool is_worth_passing_natively(std::size_t bytes) {
  static const bool has_gdrcopy = is_loaded("libgdrapi");
  return has_gdrcopy || bytes > settings().eager_limit;
}

Address start_for_host_mpi(const layout::Buffer& buffer) {
  const Address start = buffer.contiguous_start();
  return start != 0 && buffer.runs().front().memory.exportable ? start : 0;
}

bool host_mpi_may_use(gpu::Context* context) {
  gpu::Context*& in_use = ContextForHostMpi::in_use;
  if (in_use == nullptr && context != nullptr && context->is_primary()) in_use = context;
  return context != nullptr && context == in_use && context->alive();
}

void ContextForHostMpi::enter() noexcept {
  try {
    if (in_use->alive()) current_.emplace(*in_use);
  } catch (const Error&) {
    return;  // the copies that need it will fail, and say why
  }
}

}  // namespace ferry::route
