#include "compat/ucx.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "support/loaded_object.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::compat {
namespace {

constexpr std::string_view ucx_cuda_module = "libuct_cuda";

// Empty if it is not loaded.
std::string path_of(std::string_view library) {
  for (const LoadedObject& object : LoadedObject::all()) {
    if (object.path().find(library) != std::string::npos) return object.path();
  }
  return {};
}

bool is_loaded(std::string_view library) { return !path_of(library).empty(); }

}  // namespace

bool ucx_is_loaded() { return is_loaded("libucp.so"); }

bool ucx_has_cuda_module() { return is_loaded(ucx_cuda_module); }

void* symbol_beneath_ucx_cuda_module(const char* name) {
  const std::string path = path_of(ucx_cuda_module);
  void* const module = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return module == nullptr ? nullptr : dlsym(module, name);
}

bool ucx_tls_allows_cuda() {
  const std::string transports = normalized(environment_variable("UCX_TLS"));
  const bool names_cuda = std::ranges::any_of(words_of(transports), [](const std::string& word) {
    return word.ends_with("cuda") || word.ends_with("cuda_copy");
  });
  return transports.starts_with('^') ? !names_cuda : names_cuda || transports.empty() || transports == "all";
}

bool gdrcopy_is_loaded() { return is_loaded("libgdrapi"); }

}  // namespace ferry::compat
