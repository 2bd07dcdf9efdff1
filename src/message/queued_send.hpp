// The sends that Ferry carries out. Each waits its turn in the outbox.
#pragma once
#include "message/send.hpp"

namespace ferry::message {

class QueuedSend : public Operation, public Outgoing {
 public:
  explicit QueuedSend(const Envelope& to) : to_(to) {}
  const Envelope& envelope() const final { return to_; }
  virtual std::size_t bytes_behind_ticket() const { return 0; }

 protected:
  void hand_to_mpi(Mode mode, const void* payload, std::size_t bytes);
  // In place of a payload of this size. A receiver that takes no tickets gets an empty message.
  void apologise(std::size_t bytes) noexcept;
  bool sent();
  State step() override;
  bool posted_ = false;

 private:
  Envelope to_;
  MPI_Request native_ = MPI_REQUEST_NULL;
  std::unique_ptr<route::Ticket> apology_;
};

// The buffers must be bound.

// Downloads the payload, then sends it as ordinary data.
std::unique_ptr<QueuedSend> send_through_host(Mode mode, layout::Buffer buffer, const Envelope& to,
                                              bool blocking);
// Gives a GPU-aware host MPI the buffer, or a packed copy on the GPU. Null if neither can be.
std::unique_ptr<QueuedSend> send_from_gpu(Mode mode, const layout::Buffer& buffer, const Envelope& to,
                                          bool blocking);
// Sends a ticket, and completes when a route has taken the payload.
std::unique_ptr<QueuedSend> send_behind_ticket(layout::Buffer buffer, int peer, const Envelope& to,
                                               bool blocking);
// Tells the receiver that the payload will not come, and completes with `failure`.
std::unique_ptr<QueuedSend> send_apology(const std::exception_ptr& failure, std::size_t bytes,
                                         const Envelope& to);

}  // namespace ferry::message
