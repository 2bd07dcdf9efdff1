#include "support/counters.hpp"

#include <algorithm>

namespace ferry {

std::optional<std::uint64_t> read_counter(std::string_view name) {
  if (name == "pinned_bytes") return counters.pinned_bytes.value();
  if (name == "device_bytes") return counters.device_bytes.value();
  if (name == "kernel_launches") return counters.kernel_launches.value();

  const auto dot = name.find('.');
  if (dot == std::string_view::npos) return std::nullopt;
  const auto* const found = std::ranges::find(route_names, name.substr(dot + 1));
  if (found == route_names.end()) return std::nullopt;
  const auto route = static_cast<Route>(found - route_names.begin());
  const auto group = name.substr(0, dot);
  if (group == "sent") return counters.sent[route].value();
  if (group == "received") return counters.received[route].value();
  if (group == "collectives") return counters.collectives[route].value();
  if (group == "one_sided") return counters.one_sided[route].value();
  return std::nullopt;
}

}  // namespace ferry
