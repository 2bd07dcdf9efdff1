#include "mpi/profiler_dlsym.hpp"

#include <dlfcn.h>

#include "mpi/link_map.hpp"

// dlsym takes the scope of RTLD_NEXT and RTLD_DEFAULT from its return address. So it must be reached by a
// tail call, in every kind of build. Clang makes none from a noexcept function.
#ifdef __clang__
#define FERRY_MAKES_TAIL_CALL [[clang::disable_sanitizer_instrumentation]]
#define FERRY_TAIL_CALL [[clang::musttail]]
#else
#define FERRY_MAKES_TAIL_CALL \
  [[gnu::optimize("O2", "optimize-sibling-calls"), gnu::no_sanitize("address", "thread", "undefined")]]
#define FERRY_TAIL_CALL
#endif

namespace ferry::mpi {
namespace {

// Null if dlsym's own answer stands.
[[gnu::noinline]] void* entry_point_for_lookup(void* handle, const char* name, const void* caller) noexcept {
  if (!std::string_view(name).starts_with("PMPI")) return nullptr;
  try {
    const LinkMap map;
    const LoadedObject* const layer = map.holder_of(caller);
    if (layer == nullptr || map.host() == nullptr) return nullptr;
    const LoadedObject* const definer =
        handle == RTLD_NEXT ? map.definer_of(name, layer) : map.holder_of(look_up(handle, name));
    if (definer == nullptr || (definer != map.host() && is_mpi_library(*definer))) return nullptr;
    return map.replacement(*layer, name, definer);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

FERRY_MAKES_TAIL_CALL void* profiler_dlsym(void* handle, const char* name) {
  if (void* const own = entry_point_for_lookup(handle, name, __builtin_return_address(0))) return own;
  FERRY_TAIL_CALL return dlsym(handle, name);
}

}  // namespace ferry::mpi
