// The ways that a payload can travel. Their names are public, in logs, reports and counters.
#pragma once
#include <array>
#include <cstdint>
#include <string_view>

// A message behind a ticket takes the first PROTOCOL that can serve it; each is defined in transport/routes.
// The others are names for what the sender, a collective or a one-sided call does itself.
#define FERRY_ROUTE_LIST(PROTOCOL, NAME) \
  PROTOCOL(self)                         \
  PROTOCOL(mailbox)                      \
  PROTOCOL(ipc)                          \
  PROTOCOL(shared)                       \
  PROTOCOL(native)                       \
  PROTOCOL(pipeline)                     \
  PROTOCOL(staged)                       \
  NAME(eager)                            \
  NAME(nccl)                             \
  NAME(pairwise)                         \
  NAME(levels)                           \
  NAME(served)                           \
  NAME(stream)

namespace ferry {

#define FERRY_ENUMERATOR(name) name,
#define FERRY_TEXT(name) std::string_view(#name),
enum class Route : std::uint8_t { FERRY_ROUTE_LIST(FERRY_ENUMERATOR, FERRY_ENUMERATOR) };
constexpr std::array route_names{FERRY_ROUTE_LIST(FERRY_TEXT, FERRY_TEXT)};
#undef FERRY_ENUMERATOR
#undef FERRY_TEXT

constexpr std::string_view name_of(Route route) { return route_names.at(static_cast<std::size_t>(route)); }

}  // namespace ferry
