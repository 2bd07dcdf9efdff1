// A point-to-point message with an enqueued end. An enqueued send's ticket names its slot, and leaves at
// once. The receiver answers only if the send is synchronous or captured.
#pragma once
#include "transport/stream/enqueuing.hpp"
#include "transport/transfer.hpp"

namespace ferry::transport {

// Inside the user's call. The stream that a message with this buffer is enqueued on, if any. It binds the
// buffer.
std::optional<gpu::UserStream> stream_for_message(layout::Buffer& buffer, bool receives);

class EnqueuedSend : public Recycled {
 public:
  // Inside the user's call. Null if it must wait for the stream.
  static std::unique_ptr<EnqueuedSend> start(const gpu::UserStream& stream, const layout::Buffer& buffer,
                                             int peer, UserSend user, Topic communicator);

  // Once the host MPI has the ticket. If it never does, the slot is withdrawn.
  void posted();
  // Whether the send may complete, with the receiver's refusal as `op`'s error.
  bool is_complete(OperationContext& op);

  Ticket ticket;

 private:
  struct Answer;
  static Task<> await_answer(std::shared_ptr<Answer> answer, Put put, int peer, Topic topic);

  Put put_;
  int peer_ = 0;
  std::shared_ptr<Answer> answer_;
};

// Where a receive's data goes.
struct Destination {
  const layout::Buffer& buffer;
  std::size_t bytes;
  const std::optional<gpu::UserStream>& stream;
  Topic communicator;
};

// As a receive matches such a ticket, in any thread. Returns whether the slot is now the receiver's to read.
bool answer_enqueued_send(const OperationContext& op, const Ticket& ticket);
// Tells a sender that expects no answer why a receive has failed, as a late failure.
void tell_sender(const OperationContext& op, int sender, Topic communicator);

// These leave the copy to the stream if there is one and it can be, and else make it now. The first takes
// every step after a failure.
Task<> receive_from_slot(OperationContext& op, const Ticket& ticket, Destination to);
Task<> receive_from_block(OperationContext& op, staging::Block block, Destination to);

// With the channel.
void listen_for_late_failures();

}  // namespace ferry::transport
