#pragma once
#include "p2p/receive_buffer.hpp"
#include "transport/transfer.hpp"

namespace ferry::p2p {

// Any receive, since even one into host memory may be sent a ticket.
class Receive final : public Operation {
 public:
  // Follow it with one `start`. After a local failure it still takes its message, and then fails. `blocking`
  // says that the caller will wait for it at once. The source is null for a message that has been matched.
  Receive(const Data& data, MPI_Comm comm, const Envelope* from, bool blocking);
  ~Receive() override { unpost(); }

  // A failure in these is reported on completion.
  void start(const Envelope& from) noexcept;
  void start(UnexpectedMessage message) noexcept;
  void start(const transport::Ticket& ticket, const MPI_Status& envelope);
  // Whether the host MPI would not post it.
  bool refused() const { return refused_; }
  bool expects_ticket() const;

  void cancel() override;
  bool is_receive() const override { return true; }
  // Answers a ticket if one has landed.
  void look_for_ticket() noexcept;

  std::size_t place_among_posted = 0;

 private:
  Task<> complete();
  void mark_posted(int code);
  void unpost();
  bool test();
  void land();
  void take(std::size_t sent);
  void claim(const transport::Ticket& ticket);
  void report();

  MPI_Comm comm_;
  bool blocking_, host_array_;
  layout::Buffer buffer_;
  ReceiveBuffer posted_buffer_{buffer_};
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::unique_ptr<TicketSized> probed_;  // where `request_` receives, if a probe began that
  bool posted_ = false, refused_ = false, cancel_asked_ = false;
  std::exception_ptr truncation_;  // it is reported once the part that fits has been delivered
  std::size_t taken_ = 0;
  std::shared_ptr<transport::Transfer> transfer_;
};

// Starts a non-blocking receive.
std::unique_ptr<Receive> start_receive(const Data& data, const Envelope& from);

}  // namespace ferry::p2p
