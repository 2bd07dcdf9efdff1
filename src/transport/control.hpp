// Control messages: what ranks tell each other beside the user's own messages. Those from one peer on one
// topic arrive in order. This is also the one way in which a rank tells another of a failure: a message
// that a failed operation sends carries its ErrorNotice, and fails the operation that receives it.
#pragma once
#include <functional>

#include "runtime/operation_context.hpp"
#include "runtime/topic.hpp"
#include "support/wire.hpp"
#include "transport/channel.hpp"
#include "transport/peers.hpp"

namespace ferry::transport {

using Bytes = std::vector<std::byte>;

struct ControlMessage {
  int peer = 0;
  bool failed = false;  // then the body begins with an ErrorNotice
  RecycledVector<std::byte> bytes;
  std::shared_ptr<const Tables> held_tables;  // null for none

  // The peer's block tables, which it may have withdrawn since.
  const Tables& tables() const {
    static const auto* const none = new Tables;
    return held_tables ? *held_tables : *none;
  }
  Reader body() const { return Reader(std::span(bytes).subspan(failed ? sizeof(ErrorNotice) : 0)); }
};

// With the engine, and whenever its job is replaced.
void open_channel(const Job& job);
void close_channel();
Channel& channel();
// The service that delivers what has come.
void listen();
// Of this rank's. The host MPI may hold the end of a burst of them back until it is polled.
inline int unanswered_tickets = 0;
// Delivers what the host MPI has, which also lets that progress.
void read_packets() noexcept;

// Delivers what is known to have come, even if nothing is expected.
void hear_all();
// What a wait for a peer that has died on this node ends with.
ErrorNotice notice_of_death(int peer);

// They never wait. `op` is null for a message that is no part of an operation. Those of a burst collect, at
// most until the end of the round, so that the copies which they set off share a batch.
void send_in_parts(const OperationContext* op, int peer, Topic topic, std::span<const std::byte> head,
                   std::span<const std::byte> rest, bool in_burst);
inline void send(const OperationContext* op, int peer, Topic topic, std::span<const std::byte> body = {}) {
  send_in_parts(op, peer, topic, body, {}, false);
}
// See Channel::send_synchronously.
std::uint64_t send_synchronously(const OperationContext& op, int peer, Topic topic,
                                 std::span<const std::byte> body);

// The messages of a topic go to `handler` as they come. It must not give up the lock. Null ends that.
void subscribe(Topic topic, std::function<void(ControlMessage&)> handler);

// The others wait until somebody reads them here. The readers of a topic belong to one top-level task.
class Inbox : Immovable {
 public:
  explicit Inbox(Topic topic);
  ~Inbox();

  class Arrival : public Awaitable<Arrival> {
   public:
    Arrival(Inbox& inbox, OperationContext& op, int peer) : inbox_(inbox), op_(op), peer_(peer) {}
    bool await_ready() noexcept;
    ControlMessage await_resume();

   private:
    Inbox& inbox_;
    OperationContext& op_;
    int peer_;
    std::size_t index_ = 0;
  };
  Arrival receive(OperationContext& op, int peer) { return {*this, op, peer}; }
  // Such a message, from any peer, ends the topic, and the others are dropped. If there is none, the task is
  // woken by the next.
  bool has_empty_message(OperationContext& op);

  struct Queue;

 private:
  Topic topic_;
  Queue& queue_;
  std::optional<WaitList::Place> place_;
};

}  // namespace ferry::transport
