#pragma once
#include "p2p/arguments.hpp"
#include "p2p/backlog.hpp"
#include "staging/short_copy.hpp"
#include "staging/staged_buffer.hpp"
#include "transport/eager_slot.hpp"
#include "transport/stream/messages.hpp"

namespace ferry::p2p {

// The host MPI's own calls, by mode.
int host_send(Mode mode, const Data& data, const Envelope& to);
int host_isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request);
// MPI lets a standard send stand in for a ready one.
inline Mode without_ready(Mode mode) { return mode == Mode::ready ? Mode::standard : mode; }

// Counts and logs a send from that GPU that takes no transfer.
void report_sent(const Entry& entry, const Envelope& to, std::uint64_t gpu);

// A send that Ferry carries out: the host MPI is given a copy of the data, GPU memory, or a ticket. One
// from host memory is here only while it must wait for earlier ones.
class Send final : public Operation {
 public:
  Send(Mode mode, const Envelope& to) : mode_(mode), to_(to) {}

  // Returns false if the host MPI can be given the send as it is after all.
  bool choose_route(const Data& data, bool blocking);
  // Instead, for host memory.
  void keep_as_it_is(const Data& data) { host_data_ = check_and_keep(data); }
  // Puts it in its queue. If it has failed, the receiver is told that this many bytes will not come.
  void start(std::size_t bytes);

  // For the queue. Neither blocks or throws.
  // Starts copying the data. False if it must wait for a stream.
  bool start_copy() noexcept;
  // Hands the send to the host MPI. False if the copy has not finished, or too many have backed up there.
  bool post() noexcept;
  // Whether its copy waits for the next round, to share a launch with the receives.
  bool collects() const { return collects_; }
  bool has_ticket() const { return transfer_ || in_slot_ || enqueued_; }
  bool needs_no_copy() const { return has_ticket() || lies_ready_; }
  const char* route_so_far() const override {
    return transfer_ ? transfer_->route_so_far() : Operation::route_so_far();
  }
  const Envelope& envelope() const { return to_; }

 private:
  bool enqueue(int peer, layout::Buffer& buffer, bool blocking);
  bool take_slot(int peer, layout::Buffer& buffer);
  Task<> complete();
  Data error_ticket();
  void post_ticket();

  Mode mode_;
  Envelope to_;
  std::size_t bytes_ = 0;
  const void* payload_ = nullptr;
  std::optional<datatype::KeptData> host_data_;
  staging::StagedBuffer staged_;
  staging::ShortCopy copy_;
  std::shared_ptr<transport::Transfer> transfer_;
  std::unique_ptr<transport::Ticket> error_ticket_;
  // For an eager message that goes through a slot.
  struct InSlot : Recycled {
    transport::Ticket ticket;
    layout::Buffer buffer;
    transport::EagerSlot slot;
  };
  std::unique_ptr<InSlot> in_slot_;
  std::unique_ptr<transport::EnqueuedSend> enqueued_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  Backlog* backlog_ = nullptr;
  std::optional<Backlog::Place> place_in_backlog_;
  bool blocking_ = false, collects_ = false, posted_ = false;
  bool lies_ready_ = false;  // the host MPI gets the user's buffer, which the streams have passed
};

// Starts any send. `blocking` says that the caller will wait for it at once.
std::unique_ptr<Operation> start_send(Mode mode, const Data& data, const Envelope& to, bool blocking);

// Whether the host MPI can be given this send at once, as it is. It needs no lock.
bool goes_straight_to_host(Mode mode, const Data& data, const Envelope& to);

}  // namespace ferry::p2p
