#include "route/letters.hpp"

#include <algorithm>

namespace ferry::route {

void post_letter(Links& links, int peer, std::uint64_t topic, std::span<const std::byte> body) {
  links.channel.send(peer, {.verb = Verb::letter, .transfer = topic},
                     [&](Writer& out) { out.put_all(body); });
}

void deliver_letter(Links& links, int peer, std::uint64_t topic, Reader& body) {
  if (const auto found = links.subscribers.find(topic); found != links.subscribers.end())
    return found->second(peer, body);
  Peer& writer = links.peers[peer];
  writer.letters.push_back({topic, body.get_all<std::byte>(body.left()), writer.tables_received});
}

std::optional<Letter> take_letter(Links& links, int peer, std::uint64_t topic) {
  std::vector<Letter>& letters = links.peers[peer].letters;
  const auto found = std::ranges::find(letters, topic, &Letter::topic);
  if (found == letters.end()) return std::nullopt;
  Letter letter = std::move(*found);
  letters.erase(found);
  return letter;
}

bool has_letter(const Links& links, std::uint64_t topic) {
  return std::ranges::any_of(links.peers, [&](const auto& peer) {
    return std::ranges::count(peer.second.letters, topic, &Letter::topic) > 0;
  });
}

}  // namespace ferry::route
