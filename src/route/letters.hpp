// What the ranks of a collective or a window tell each other. Letters on one topic arrive in order.
#pragma once
#include <optional>

#include "route/peers.hpp"

namespace ferry::route {

void post_letter(Links& links, int peer, std::uint64_t topic, std::span<const std::byte> body);
// Takes the body of a `letter` note.
void deliver_letter(Links& links, int peer, std::uint64_t topic, Reader& body);
std::optional<Letter> take_letter(Links& links, int peer, std::uint64_t topic);
// From any peer.
bool has_letter(const Links& links, std::uint64_t topic);

}  // namespace ferry::route
