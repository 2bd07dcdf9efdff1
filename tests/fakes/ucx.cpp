// Preloaded under the name of UCX's CUDA module, it is a cache of memory types that a test can steer.
#include <cstddef>
#include <cstdint>
#include <string_view>

extern "C" {

bool fake_ucx_misses = false, fake_ucx_cache_is_on = true;
const void* fake_ucx_noted = nullptr;

void* ucs_memtype_cache_global_instance = &fake_ucx_noted;

std::int8_t ucs_memtype_cache_lookup(const void*, std::size_t, void*) {
  constexpr std::int8_t found = 0, not_found = -12, switched_off = -22;
  if (!fake_ucx_cache_is_on) return switched_off;
  return fake_ucx_misses ? not_found : found;
}

void ucs_memtype_cache_update(const void* start, std::size_t, int, std::uint8_t) { fake_ucx_noted = start; }

std::int8_t ucs_global_opts_set_value(const char* name, const char* value) {
  if (std::string_view(name) == "MEMTYPE_CACHE") fake_ucx_cache_is_on = std::string_view(value) != "n";
  return 0;
}
}
