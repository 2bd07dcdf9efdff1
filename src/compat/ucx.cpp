#include "compat/ucx.hpp"

#include <cstdint>

#include "compat/loaded.hpp"
#include "support/vendor.hpp"

namespace ferry::compat {
namespace {

// From ucp/api/ucp.h. UCX touches only the fields that a mask names, so later ones are left out.
struct UcpCalls {
  static constexpr std::int8_t ok = 0;
  struct Parameters {
    std::uint64_t field_mask = 1;  // the features
    std::uint64_t features = 1;    // tagged messages
  };
  struct Attributes {
    std::uint64_t field_mask = 4;  // the memory types
    std::size_t request_size = 0;
    int thread_mode = 0;
    std::uint64_t memory_types = 0;
  };

  std::int8_t (*read_config)(const char* prefix, const char* file, void** config) = nullptr;
  void (*release_config)(void* config) = nullptr;
  std::int8_t (*init)(unsigned major, unsigned minor, const Parameters*, const void* config,
                      void** context) = nullptr;
  std::int8_t (*query)(void* context, Attributes*) = nullptr;
  void (*clean_up)(void* context) = nullptr;

  bool find() {
    return find_beneath(ucx_library, read_config, "ucp_config_read") &&
           find_beneath(ucx_library, release_config, "ucp_config_release") &&
           find_beneath(ucx_library, init, "ucp_init_version") &&
           find_beneath(ucx_library, query, "ucp_context_query") &&
           find_beneath(ucx_library, clean_up, "ucp_cleanup");
  }
};

}  // namespace

std::array<unsigned, 3> ucx_version() {
  std::array<unsigned, 3> version{};
  void (*get_version)(unsigned*, unsigned*, unsigned*) = nullptr;
  if (find_beneath(ucx_library, get_version, "ucp_get_version"))
    get_version(&version[0], &version[1], &version[2]);
  return version;
}

bool ucx_recognizes_gpu_memory(const char* prefix) {
  UcpCalls ucp;
  void* config = nullptr;
  if (!ucp.find() || ucp.read_config(prefix, nullptr, &config) != UcpCalls::ok) return false;
  const std::array<unsigned, 3> version = ucx_version();
  const UcpCalls::Parameters parameters;
  void* context = nullptr;
  const bool made = ucp.init(version[0], version[1], &parameters, config, &context) == UcpCalls::ok;
  ucp.release_config(config);
  if (!made) return false;
  UcpCalls::Attributes attributes;
  const bool answered = ucp.query(context, &attributes) == UcpCalls::ok;
  ucp.clean_up(context);
  return answered && (attributes.memory_types >> vendor().ucx_memory_type & 1U) != 0;
}

}  // namespace ferry::compat
