#include "compat/ucx_cache.hpp"

#include <array>
#include <mutex>

#include "compat/loaded.hpp"
#include "compat/ucx.hpp"
#include "support/vendor.hpp"

namespace ferry::compat {
namespace {

// From ucs/memory/memtype_cache.h and ucs/config/global_opts.h.
struct UcxCalls {
  static constexpr std::int8_t found = 0;
  static constexpr std::uint8_t unknown_device = 255;

  void* const* cache = nullptr;  // holds null if it was off from the start
  std::int8_t (*look_up)(const void* start, std::size_t bytes, void* answer) = nullptr;
  // Only later versions read the flags.
  void (*note)(const void* start, std::size_t bytes, int type, std::uint8_t device,
               std::uint8_t flags) = nullptr;
  // What the same function takes in 1.12.0 alone.
  struct MemoryInfo {
    int type;
    std::uint8_t device;
    const void* start;
    std::size_t bytes;
  };
  void (*note_info)(const void* start, std::size_t bytes, const MemoryInfo* info) = nullptr;
  std::int8_t (*set_option)(const char* name, const char* value) = nullptr;
};

template <class Symbol>
bool find_in_ucx(Symbol*& symbol, const char* name) {
  return find_beneath(vendor().ucx_module, symbol, name);
}

// Null if there are none.
const UcxCalls* ucx_calls() {
  static UcxCalls calls;
  // Older versions have functions of the same names with other arguments, but not the variable.
  static const bool found =
      find_in_ucx(calls.cache, "ucs_memtype_cache_global_instance") &&
      find_in_ucx(calls.look_up, "ucs_memtype_cache_lookup") &&
      (ucx_version() == std::array{1U, 12U, 0U} ? find_in_ucx(calls.note_info, "ucs_memtype_cache_update")
                                                : find_in_ucx(calls.note, "ucs_memtype_cache_update")) &&
      find_in_ucx(calls.set_option, "ucs_global_opts_set_value");
  return found ? &calls : nullptr;
}

}  // namespace

bool ucx_cache_is_within_reach() { return ucx_calls() != nullptr; }

void check_ucx_cache(Address start, std::size_t bytes) {
  const UcxCalls* const calls = ucx_calls();
  std::array<std::uint64_t, 16> answer;  // four times what it needs
  if (calls == nullptr || calls->look_up(pointer_to(start), bytes, answer.data()) == UcxCalls::found ||
      *calls->cache == nullptr)
    return;
  // While the cache is empty, on or off, UCX takes short messages for host memory.
  const UcxCalls::MemoryInfo info{vendor().ucx_memory_type, UcxCalls::unknown_device, pointer_to(start),
                                  bytes};
  if (calls->note_info != nullptr) {
    calls->note_info(info.start, bytes, &info);
  } else {
    calls->note(info.start, bytes, info.type, info.device, 0);
  }
  switch_ucx_cache_off();
}

void switch_ucx_cache_off() {
  static std::once_flag once;
  if (const UcxCalls* const calls = ucx_calls())
    std::call_once(once, [&] { calls->set_option("MEMTYPE_CACHE", "n"); });
}

}  // namespace ferry::compat
