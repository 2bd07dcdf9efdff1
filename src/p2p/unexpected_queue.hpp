#pragma once
#include <list>

#include "p2p/point_to_point.hpp"
#include "transport/ticket.hpp"

namespace ferry::p2p {

using transport::TicketSized;

// A message that a probe has taken out of the host MPI's queue.
struct UnexpectedMessage {
  CommunicatorRef comm;
  MPI_Status status;  // as the user should see it, once `request` is complete
  MPI_Message handle = MPI_MESSAGE_NULL;
  // One that may be a ticket is received instead.
  std::unique_ptr<TicketSized> bytes{};
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Request empty_send = MPI_REQUEST_NULL;  // see `match`; it must outlive its message
};

// See Communicator::matching. Take it after the lock, if both are needed.
class MatchingScope {
 public:
  explicit MatchingScope(MPI_Comm comm) {
    if (engine().user_threads) lock_ = std::unique_lock(Communicator::of(comm).matching);
  }

 private:
  std::unique_lock<std::mutex> lock_;
};

// A probe cannot tell a ticket from 96 bytes of data without receiving it. To keep MPI's order it
// first takes that source's earlier messages, which wait here. Every receive looks here first.
class UnexpectedQueue {
 public:
  // Needs no lock. With threads, the answer holds within a MatchingScope.
  bool empty() const { return empty_.load(std::memory_order_relaxed); }
  bool has_any_on(MPI_Comm comm) const { return !empty() && Communicator::of(comm).unexpected > 0; }

  // This and `match` need a MatchingScope.
  std::optional<MPI_Status> probe(const Envelope& from, bool seeks_notice = false);
  // Only from the queue.
  std::optional<UnexpectedMessage> take(const Envelope& from);
  std::optional<transport::Ticket> take_notice(MPI_Comm comm);

  // The matched probe. Its message is kept until `take_matched`.
  std::optional<MPI_Status> match(const Envelope& from, MPI_Message* handle);
  MPI_Comm comm_of(MPI_Message handle) const;
  // Also for a message that Ferry did not match.
  UnexpectedMessage take_matched(MPI_Message* handle);

 private:
  std::list<UnexpectedMessage>::iterator find(const Envelope& from);
  bool take_from_mpi(const Envelope& from, bool seeks_notice = false);

  std::list<UnexpectedMessage> queue_;
  std::atomic<bool> empty_{true};
  std::unordered_map<MPI_Message, UnexpectedMessage> matched_;
};

// One for each engine that there has been, as a program may leave messages behind.
inline auto* const unexpected_queues = new std::list<UnexpectedQueue>(1);
inline UnexpectedQueue& unexpected_queue() { return unexpected_queues->back(); }
// See transport/error_notices.hpp.
std::optional<transport::Ticket> take_notice_ticket(MPI_Comm comm);

}  // namespace ferry::p2p
