// How the members of a group come to know the same thing. All take the same steps on a topic, one after the
// other. If one of them has failed, afterwards all have.
#pragma once
#include "runtime/group.hpp"
#include "transport/control.hpp"
#include "transport/skip_detector.hpp"

namespace ferry::transport {

// Awaits a rank's message, which is empty if that rank has skipped the agreement.
class Word : public Awaitable<Word> {
 public:
  Word(Inbox& inbox, OperationContext& op, int peer, SkipDetector* skips)
      : arrival_(inbox, op, peer), peer_(peer), skips_(skips) {}

  bool await_ready() noexcept {
    came_ = arrival_.await_ready();
    return came_ || (skips_ != nullptr && skips_->has_skipped(peer_));
  }
  std::optional<ControlMessage> await_resume() {
    return came_ ? std::optional(arrival_.await_resume()) : std::nullopt;
  }

 private:
  Inbox::Arrival arrival_;
  int peer_;
  SkipDetector* skips_;
  bool came_ = false;
};

// ORs the words of all the members, or of some, which are sorted. With no word, it is a barrier.
Task<std::uint64_t> agree(OperationContext& op, Group& group, Topic topic, std::uint64_t word = 0,
                          std::span<const int> some = {}, SkipDetector* skips = nullptr);

// Gives each member on this node the word of the one with that local index. Only its failure is passed on.
Task<std::uint64_t> broadcast_on_node(OperationContext& op, Group& group, Topic topic, std::size_t root,
                                      std::uint64_t word);

// Gives each member on this node the value of every one, by local index. The wait hides the question to the
// streams of `ask`.
template <class T>
Task<RecycledVector<T>> allgather_on_node(OperationContext& op, Group& group, Topic topic, T own,
                                          gpu::StreamDependency* ask, SkipDetector* skips = nullptr) {
  const std::vector<int>& local = group.local();
  RecycledVector<T> all(local.size(), own);
  Inbox inbox(topic);
  for (const int member : local) {
    if (member != group.me()) send(&op, group.job_rank(member), topic, bytes_of(own));
  }
  if (ask != nullptr) ask->look_ahead();
  for (std::size_t i = 0; i < local.size(); ++i) {
    if (local[i] == group.me()) continue;
    const std::optional<ControlMessage> message = co_await Word(inbox, op, group.job_rank(local[i]), skips);
    if (message) all[i] = message->body().get<T>();
  }
  co_return all;
}

}  // namespace ferry::transport
