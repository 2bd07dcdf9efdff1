// Preloaded under the name of UCX's CUDA module, it is a cache of memory types that a test can steer.
// With FAKE_UCP, it is the rest of UCX too.
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

extern "C" {

bool fake_ucx_misses = false, fake_ucx_cache_is_on = true;
const void* fake_ucx_noted = nullptr;
std::array fake_ucx_version{1U, 20U, 0U};

void* ucs_memtype_cache_global_instance = &fake_ucx_noted;

std::int8_t ucs_memtype_cache_lookup(const void*, std::size_t, void*) {
  constexpr std::int8_t found = 0, not_found = -12, switched_off = -22;
  if (!fake_ucx_cache_is_on) return switched_off;
  return fake_ucx_misses ? not_found : found;
}

// UCX 1.12.0 takes a pointer to a structure that begins with the type, and later ones take the type.
void ucs_memtype_cache_update(const void* start, std::size_t, const int* type) {
  constexpr int cuda = 1;
  const bool by_pointer = fake_ucx_version == std::array{1U, 12U, 0U};
  if ((by_pointer ? *type : static_cast<int>(reinterpret_cast<std::uintptr_t>(type))) == cuda)
    fake_ucx_noted = start;
}

std::int8_t ucs_global_opts_set_value(const char* name, const char* value) {
  if (std::string_view(name) == "MEMTYPE_CACHE") fake_ucx_cache_is_on = std::string_view(value) != "n";
  return 0;
}

#ifdef FAKE_UCP
// The transports that it finds in ucx.conf, for contexts without a prefix and for Open MPI's.
const char *fake_ucx_tls = "all", *fake_ucx_mpi_tls = "all";
int fake_ucx_open_contexts = 0;

void ucp_get_version(unsigned* major, unsigned* minor, unsigned* patch) {
  *major = fake_ucx_version[0];
  *minor = fake_ucx_version[1];
  *patch = fake_ucx_version[2];
}

std::int8_t ucp_config_read(const char* prefix, const char*, const char** config) {
  *config = prefix != nullptr && std::string_view(prefix) == "MPI" ? fake_ucx_mpi_tls : fake_ucx_tls;
  return 0;
}

void ucp_config_release(const char*) {}

std::int8_t ucp_init_version(unsigned, unsigned, const void*, const char* config, const char** context) {
  *context = config;
  ++fake_ucx_open_contexts;
  return 0;
}

std::int8_t ucp_context_query(const char* context, std::uint64_t* attributes) {
  constexpr std::uint64_t wants_memory_types = 4, host = 1, cuda = 2;
  if (attributes[0] == wants_memory_types)
    attributes[3] = std::string_view(context) == "all" ? host | cuda : host;
  return 0;
}

void ucp_cleanup(const char*) { --fake_ucx_open_contexts; }
#endif
}
