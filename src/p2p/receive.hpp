#pragma once
#include "p2p/receive_buffer.hpp"
#include "staging/short_copy.hpp"
#include "transport/stream/messages.hpp"

namespace ferry::p2p {

constexpr const char* too_long = "the message is longer than the buffer";

// Any receive, since even one into host memory may be sent a ticket.
class Receive final : public Operation {
 public:
  // Follow it with one `start`. After a local failure it still takes its message, and then fails. `blocking`
  // says that the caller will wait for it at once. The source is null for a message that has been matched.
  // With `released`, the buffer is not written until that is set.
  Receive(const Data& data, MPI_Comm comm, const Envelope* from, bool blocking,
          const bool* released = nullptr);
  // Takes over a host message, which needs no `start`. It makes no MPI call, unless this thread may.
  Receive(const HostMessage& message, MPI_Comm comm);
  // Takes over one that has ended in the user's GPU buffer with that code, and needs no `start` either.
  Receive(layout::Buffer landed, MPI_Comm comm, int code, const MPI_Status& envelope);
  ~Receive() override { unlist(); }

  // A failure in these is reported on completion.
  void start(const Envelope& from) noexcept;
  void start(UnexpectedMessage message) noexcept;
  void start(const transport::Ticket& ticket, const MPI_Status& envelope);
  // Whether the host MPI would not post it.
  bool refused() const { return refused_; }
  bool expects_ticket() const;

  void anticipate() override;
  void cancel() override;
  bool is_receive() const override { return true; }
  const char* route_so_far() const override { return transfer_ ? transfer_->route_so_far() : nullptr; }
  // Answers a ticket if one has landed.
  void look_for_ticket() noexcept;

  std::size_t place_among_posted = 0;

 private:
  Task<> complete();
  void mark_posted(int code);
  void unlist();
  bool test();
  void end(int code, bool raised);
  void land();
  void give_up_on_dead_sender();
  void take(std::size_t sent);
  void take_ticket(const transport::Ticket& ticket);
  void claim(const transport::Ticket& ticket);
  layout::Buffer target_of(const transport::Ticket& ticket);
  void check_capture(const transport::Ticket* ticket);
  Task<> look_for_error_ticket();
  Task<> refuse_partial_element();
  Task<> deliver_enqueued();
  transport::Destination destination(std::size_t bytes) const;
  void report();

  MPI_Comm comm_;
  bool blocking_, host_array_;
  const bool* released_ = nullptr;
  layout::Buffer buffer_;
  ReceiveBuffer posted_buffer_{buffer_};
  staging::ShortCopy upload_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  std::unique_ptr<TicketSized> probed_;  // where `request_` receives, if a probe began that
  int source_ = MPI_ANY_SOURCE;
  // It is posted until the host MPI says that it has ended, and listed until then or until a ticket is
  // claimed.
  bool posted_ = false, listed_ = false, refused_ = false, cancel_asked_ = false;
  bool claiming_ = false;          // another thread has given the lock up in `claim`
  std::exception_ptr truncation_;  // it is reported once the part that fits has been delivered
  std::size_t taken_ = 0;
  std::shared_ptr<const datatype::Signature>
      signature_;                                 // if the host MPI would check the message against it
  std::optional<transport::Ticket> slot_ticket_;  // of an eager or enqueued message
  bool slot_refused_ = false;
  std::optional<gpu::UserStream> stream_;  // if it is enqueued
  std::shared_ptr<transport::Transfer> transfer_;
  // The first bytes of the transfer's payload, or all, if the user's buffer may not be written yet.
  staging::Block held_back_;
  std::size_t bytes_held_back_ = 0;
};

// Counts and logs a message to a GPU that has taken no transfer.
void report_received(const Entry& entry, const MPI_Status& status);

// Whether a blocking receive can be the host MPI's own call, `block_in_host_mpi`. That takes no lock, and
// becomes a Receive only if a ticket comes.
bool can_block_in_host_mpi(const Data& data, const Envelope& from);
int block_in_host_mpi(const Data& data, const Envelope& from, MPI_Status* user_status);

// Starts a non-blocking receive.
std::unique_ptr<Receive> start_receive(const Data& data, const Envelope& from);

}  // namespace ferry::p2p
