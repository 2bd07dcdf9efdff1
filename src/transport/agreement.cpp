#include "transport/agreement.hpp"

namespace ferry::transport {

// Dissemination: each step widens by the radix the stretch of ranks that a word has reached, so the few ranks
// of a node take one step.
Task<std::uint64_t> agree(OperationContext& op, Group& group, Topic topic, std::uint64_t word,
                          std::span<const int> some, SkipDetector* skips) {
  const std::size_t size = some.empty() ? narrow<std::size_t>(group.size()) : some.size();
  const auto me = narrow<std::size_t>(
      some.empty() ? group.me() : std::ranges::lower_bound(some, group.me()) - some.begin());
  const auto rank_at = [&](std::size_t place) {
    return group.job_rank(some.empty() ? narrow<int>(place % size) : some[place % size]);
  };
  Inbox inbox(topic);
  for (std::size_t step = 1; step < size; step *= tuning::agreement_radix) {
    const std::size_t end = std::min(size, step * tuning::agreement_radix);
    for (std::size_t distance = step; distance < end; distance += step)
      send(&op, rank_at(me + distance), topic, bytes_of(word));
    for (std::size_t distance = step; distance < end; distance += step) {
      const std::optional<ControlMessage> message =
          co_await Word(inbox, op, rank_at(me + size - distance), skips);
      word |= message ? message->body().get<std::uint64_t>() : SkipDetector::word;
    }
  }
  co_return word;
}

Task<std::uint64_t> broadcast_on_node(OperationContext& op, Group& group, Topic topic, std::size_t root,
                                      std::uint64_t word) {
  if (group.local()[root] != group.me()) {
    Inbox inbox(topic);
    const ControlMessage message = co_await inbox.receive(op, group.job_rank(group.local()[root]));
    co_return message.body().get<std::uint64_t>();
  }
  for (const int member : group.local()) {
    if (member != group.me()) send(&op, group.job_rank(member), topic, bytes_of(word));
  }
  co_return word;
}

}  // namespace ferry::transport
