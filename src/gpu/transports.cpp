#include "gpu/transports.hpp"

#include <algorithm>

#include "support/loaded_object.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::gpu {
namespace {

bool is_loaded(std::string_view library) {
  return std::ranges::any_of(LoadedObject::all(), [&](const LoadedObject& object) {
    return object.path().find(library) != std::string::npos;
  });
}

}  // namespace

bool ucx_is_loaded() { return is_loaded("libucp.so"); }

bool ucx_has_cuda_module() { return is_loaded("libuct_cuda"); }

bool ucx_tls_allows_cuda() {
  const std::string transports = normalized(environment_variable("UCX_TLS"));
  const bool names_cuda = std::ranges::any_of(words_of(transports), [](const std::string& word) {
    return word.ends_with("cuda") || word.ends_with("cuda_copy");
  });
  return transports.starts_with('^') ? !names_cuda : names_cuda || transports.empty() || transports == "all";
}

bool gdrcopy_is_loaded() { return is_loaded("libgdrapi"); }

}  // namespace ferry::gpu
