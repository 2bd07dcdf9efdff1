// How the members of a group come to know the same thing. All take the same steps on a topic, one after the
// other. If one of them has failed, afterwards all have.
#pragma once
#include "runtime/group.hpp"
#include "transport/control.hpp"

namespace ferry::transport {

// ORs the words of all the members, or of some, which are sorted. With no word, it is a barrier.
Task<std::uint64_t> agree(OperationContext& op, Group& group, Topic topic, std::uint64_t word = 0,
                          std::span<const int> some = {});

// Gives each member on this node the word of the one with that local index. Only its failure is passed on.
Task<std::uint64_t> broadcast_on_node(OperationContext& op, Group& group, Topic topic, std::size_t root,
                                      std::uint64_t word);

// Gives each member on this node the value of every one, by local index. The wait hides the question to the
// streams of `ask`.
template <class T>
Task<RecycledVector<T>> allgather_on_node(OperationContext& op, Group& group, Topic topic, T own,
                                          gpu::StreamDependency* ask) {
  const std::vector<int>& local = group.local();
  RecycledVector<T> all(local.size(), own);
  Inbox inbox(topic);
  for (const int member : local) {
    if (member != group.me()) send(&op, group.job_rank(member), topic, bytes_of(own));
  }
  if (ask != nullptr) ask->look_ahead();
  for (std::size_t i = 0; i < local.size(); ++i) {
    if (local[i] == group.me()) continue;
    const ControlMessage message = co_await inbox.receive(op, group.job_rank(local[i]));
    all[i] = message.body().get<T>();
  }
  co_return all;
}

}  // namespace ferry::transport
