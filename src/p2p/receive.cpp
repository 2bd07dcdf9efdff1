#include "p2p/receive.hpp"

#include <fmt/format.h>

#include "compat/gpu_aware_mpi.hpp"
#include "p2p/arguments.hpp"
#include "p2p/posted_receives.hpp"
#include "p2p/send_queue.hpp"
#include "staging/staged_buffer.hpp"
#include "support/settings.hpp"
#include "transport/eager_slot.hpp"
#include "transport/pinned_hint.hpp"
#include "transport/selection.hpp"

namespace ferry::p2p {
namespace {

// The search for an error notice, on a communicator without an id, can receive a message from any peer.
bool may_be_on_host_already(MPI_Comm comm) {
  return unexpected_queue().has_any_on(comm) || (engine().user_threads && Communicator::of(comm).id() == 0);
}

}  // namespace

Receive::Receive(const Data& data, MPI_Comm comm, const Envelope* from, bool blocking, const bool* released)
    : comm_(comm), blocking_(blocking), host_array_(is_host_array(data, comm)), released_(released) {
  run(complete());
  if (from != nullptr && (blocking || !host_array_)) check_envelope(*from, true);
  if (from != nullptr && from->rank == MPI_PROC_NULL) {
    check_data(data);
    return;
  }
  if (host_array_) {
    buffer_ = {address_of(data.pointer), data.bytes()};
    posted_buffer_.place(*this, data, released == nullptr);
    return;
  }
  bool natively = false;
  prepare([&] {
    layout::Buffer buffer = locate(data, blocking);
    if (buffer.touches_gpu()) record.start();
    stream_ = transport::stream_for_message(buffer, true);
    if (!stream_) follow(buffer, blocking);
    buffer_ = std::move(buffer);
    if (compat::unpacks_whole_elements && buffer_.bytes() > 0) {
      if (const auto& type = datatype::analysis_of(data.type); type.has_gaps()) signature_ = type.signature;
    }
    natively = !stream_ && engine().job.agreed().native != 0 && from != nullptr &&
               from->rank != MPI_ANY_SOURCE && !may_be_on_host_already(comm) &&
               transport::passes_natively(buffer_, Communicator::of(comm).job_rank(from->rank));
  });
  if (!natively || !posted_buffer_.place_on_gpu(*this, released == nullptr))
    posted_buffer_.place(*this, data, released == nullptr);
}

Receive::Receive(const HostMessage& message, MPI_Comm comm)
    : comm_(comm),
      blocking_(false),
      host_array_(true),
      buffer_(address_of(message.start), message.capacity),
      request_(message.request) {
  run(complete());
  posted_buffer_.adopt(message);
  mark_posted(MPI_SUCCESS);
  if (request_ != MPI_REQUEST_NULL) {
    look_for_ticket();
    return;
  }
  status = message.status;
  catching([&] { end(message.code, true); });
}

Receive::Receive(layout::Buffer landed, MPI_Comm comm, int code, const MPI_Status& envelope)
    : comm_(comm), blocking_(true), host_array_(false), buffer_(std::move(landed)) {
  run(complete());
  posted_buffer_.adopt_on_gpu();
  status = envelope;
  catching([&] { end(code, true); });
}

void Receive::start(const Envelope& from) noexcept {
  source_ = from.rank;
  if (from.rank == MPI_PROC_NULL) {
    status.MPI_SOURCE = MPI_PROC_NULL;
    return;
  }
  const compat::ContextForHostMpi context;
  if (auto message = unexpected_queue().take(from)) return start(std::move(*message));
  const Data& target = posted_buffer_.target();
  mark_posted(FERRY_LARGE(PMPI_Irecv)(target.writable(), HostCount{target.count}, target.type, from.rank,
                                      from.tag, from.comm, &request_));
}

void Receive::start(UnexpectedMessage message) noexcept {
  const Data& target = posted_buffer_.target();
  if (!message.bytes)
    return mark_posted(FERRY_LARGE(PMPI_Imrecv)(target.writable(), HostCount{target.count}, target.type,
                                                &message.handle, &request_));
  status = message.status;
  request_ = message.request;
  probed_ = std::move(message.bytes);
  mark_posted(MPI_SUCCESS);
  look_for_ticket();
}

void Receive::start(const transport::Ticket& ticket, const MPI_Status& envelope) {
  status = envelope;
  take_ticket(ticket);
}

void Receive::mark_posted(int code) {
  refused_ = code != MPI_SUCCESS;
  if (refused_) return fail(host_error(code));
  posted_ = listed_ = true;
  posted_receives().add(*this);
  if (buffer_.touches_gpu()) count_urgent(1);
}

void Receive::unlist() {
  if (!std::exchange(listed_, false)) return;
  posted_receives().remove(*this);
  if (buffer_.touches_gpu()) count_urgent(-1);
}

bool Receive::expects_ticket() const {
  return !stream_ && buffer_.bytes() > settings().eager_limit && buffer_.touches_gpu() &&
         !posted_buffer_.on_gpu();
}

// A longer message from this node's GPUs comes behind a ticket, ahead of its data.
void Receive::anticipate() {
  if (!listed_ || stream_ || released_ != nullptr || posted_buffer_.on_gpu() ||
      !staging::is_worth_fusing(buffer_))
    return;
  const Job& job = engine().job;
  if (buffer_.bytes() >= transport::ticket_bytes &&
      (job.on_one_node() || source_ < 0 || job.is_local(Communicator::of(comm_).job_rank(source_))))
    return;
  upload_.anticipate(*this, buffer_);
  if (!listed_) upload_.cancel();  // another thread has found a ticket meanwhile
}

void Receive::cancel() {
  if (!listed_ || probed_) return;
  cancel_asked_ = true;
  pass_on(PMPI_Cancel(&request_));
}

// Asking about a request that holds no ticket could call the user's error handler. A thread that may not ask
// claims what it sees, if it can serve that.
void Receive::look_for_ticket() noexcept {
  catching([&] {
    if (may_call_mpi()) {
      if ((probed_ || posted_buffer_.shows_secret()) && test()) ++steps_taken;
    } else if (!probed_ && posted_buffer_.shows_secret()) {
      const auto ticket = posted_buffer_.ticket();
      if (!ticket || !ticket->expects_answer() || !engine().job.is_local(ticket->sender)) return;
      unlist();
      claim(*ticket);
    }
  });
}

bool Receive::test() {
  const compat::ContextForHostMpi context;
  std::optional<compat::WorldMuted> muted;
  if (compat::WorldMuted::needed && blocking_ && comm_ != MPI_COMM_WORLD && !engine().user_threads)
    muted.emplace();
  int done = 0;
  const int code = test_receive(&request_, &done, probed_ ? MPI_STATUS_IGNORE : &status);
  if (code == MPI_SUCCESS && done == 0) return false;
  end(code, !muted);
  return true;
}

void Receive::end(int code, bool raised) {
  posted_ = false;
  unlist();
  if (code != MPI_SUCCESS) {
    if (stream_ && stream_->is_capturing()) check_capture(nullptr);
    take(received_bytes(status));
    truncation_ = raised ? host_error(code) : std::make_exception_ptr(Unraised{code});
    return;
  }
  int cancelled = 0;
  if (cancel_asked_) PMPI_Test_cancelled(&status, &cancelled);
  if (cancelled == 0) land();
}

void Receive::land() {
  if (probed_) {
    posted_buffer_.fill(*probed_);
    explicit_bzero(probed_->data(), probed_->size());
    set_received_bytes(status, transport::ticket_bytes);
  }
  const std::size_t sent = received_bytes(status);
  std::optional<transport::Ticket> ticket;
  if (sent == transport::ticket_bytes) ticket = transfer_ ? transfer_->ticket : posted_buffer_.ticket();
  if (!ticket) {
    if (sent > 0) check_capture(nullptr);
    return take(sent);
  }
  posted_buffer_.wipe_ticket();
  if (probed_) transport::tell_of_probe(*ticket, true);
  take_ticket(*ticket);
}

void Receive::give_up_on_dead_sender() {
  const int sender = source_ < 0 || failed() ? MPI_UNDEFINED : Communicator::of(comm_).job_rank(source_);
  if (!transport::channel().has_died(sender)) return;
  fail(transport::notice_of_death(sender));
  cancel();
}

void Receive::take(std::size_t sent) {
  taken_ = std::min(sent, buffer_.bytes());
  if (taken_ == sent) return;
  truncation_ = std::make_exception_ptr(Error(Fault::truncated, too_long));
  set_received_bytes(status, taken_);
}

void Receive::take_ticket(const transport::Ticket& ticket) {
  if (ticket.topic == 0)
    fail(ticket.captured != 0
             ? ErrorNotice::of(ticket.sender,
                               "its stream is capturing a graph, and its send cannot be captured")
             : ErrorNotice{ticket.sender});
  take(ticket.topic != 0 ? ticket.bytes : 0);
  set_received_bytes(status, taken_);
  posted_buffer_.take_block();
  upload_.cancel();
  if (ticket.route == Route::eager) {
    check_capture(&ticket);
    slot_ticket_ = ticket;
  } else if (ticket.topic != 0 && !transfer_ && !slot_ticket_) {
    claim(ticket);
  }
}

void Receive::claim(const transport::Ticket& ticket) {
  record.start();
  upload_.cancel();
  if (ticket.expects_answer() && engine().job.is_local(ticket.sender))
    --engine().job.node().own().unclaimed_tickets;
  check_capture(&ticket);
  if (ticket.route == Route::stream) {
    slot_ticket_ = ticket;
    slot_refused_ = !transport::answer_enqueued_send(*this, ticket);
    return;
  }
  layout::Buffer target;
  claiming_ = true;
  attempt([&] { target = target_of(ticket); });
  claiming_ = false;
  transfer_ = transport::claim(ticket, std::move(target), dependency);
}

// Both ends are in a graph, or neither. An answer tells the sender by itself.
void Receive::check_capture(const transport::Ticket* ticket) {
  const bool captures = stream_ && stream_->is_capturing();
  if (captures != (ticket != nullptr && ticket->captured != 0))
    fail(Fault::capture, captures ? "the receive is captured in a graph, and the send is not"
                                  : "the send is captured in a graph, and the receive is not");
  if (!failed() || notice().fault != Fault::capture ||
      (ticket != nullptr && ticket->route == Route::stream && ticket->expects_answer()))
    return;
  const Communicator* const communicator = Communicator::if_known(comm_);
  transport::tell_sender(
      *this, ticket != nullptr ? ticket->sender : Communicator::of(comm_).job_rank(status.MPI_SOURCE),
      communicator != nullptr ? communicator->id() : 0);
}

// Without threads, the host MPI writes a message between host buffers only inside the receiver's calls, and
// programs rely on that. While the receive is posted, the host MPI may also write the ticket's bytes again.
layout::Buffer Receive::target_of(const transport::Ticket& ticket) {
  if (buffer_.touches_gpu() && released_ == nullptr && !stream_) return buffer_;
  // Whether it is pinned matters only now.
  if (host_array_) buffer_ = layout::Buffer::locate(buffer_.contiguous_start(), buffer_.layout());
  const bool from_host = ticket.source.on_gpu == 0;
  if (from_host && ticket.source.gpu != 0 && !buffer_.touches_gpu() && !engine().outlived_world)
    transport::note_ticket_for_host(ticket.sender);
  const bool hides_all = released_ != nullptr || stream_ ||
                         (from_host && !blocking_ && engine().job.threading() == Threading::helper &&
                          engine().job.is_local(ticket.sender));
  if (!hides_all && !(posted_ && posted_buffer_.in_place())) return buffer_;
  const std::size_t bytes = std::min<std::size_t>(ticket.bytes, buffer_.bytes());
  const Address start = buffer_.contiguous_start();
  bytes_held_back_ = hides_all || start == 0 ? bytes : std::min(bytes, transport::ticket_bytes);
  if (bytes == 0) return {};
  held_back_ = staging::Block::near(bytes_held_back_, staging::gpu_context_of(buffer_));
  if (bytes_held_back_ == bytes) return held_back_.view(bytes);
  const layout::Run& user = buffer_.runs().front();
  SmallList<layout::Run> runs;
  runs.push_back({0, bytes_held_back_, held_back_.start(), {}});
  runs.push_back({bytes_held_back_, bytes - bytes_held_back_, start, user.memory, user.cpu_only});
  return {layout::Layout(bytes), std::move(runs)};
}

void Receive::report() {
  const bool natively = posted_buffer_.on_gpu();
  entry.bytes = taken_;
  const bool from_stream = slot_ticket_ && slot_ticket_->route == Route::stream;
  took(from_stream ? Route::stream
       : natively  ? Route::native
                   : transport::route_without_ticket(taken_),
       from_stream    ? "the sender has enqueued it"
       : natively     ? transport::why_received_natively
       : slot_ticket_ ? "through a slot in the sender's pinned pool"
                      : "it came as ordinary data");
  report_received(entry, status);
  if (!natively && !from_stream && taken_ >= settings().pinned_threshold && engine().job.takes_tickets() &&
      !engine().outlived_world)
    transport::note_data_for_gpu(Communicator::of(comm_).job_rank(status.MPI_SOURCE));
}

void report_received(const Entry& entry, const MPI_Status& status) {
  counters.received[entry.route].add();
  if (settings().log_routes)
    say(fmt::format("receive {} B from rank {}, tag {}, to GPU: {} ({})", entry.bytes, status.MPI_SOURCE,
                    status.MPI_TAG, name_of(entry.route), entry.why));
}

transport::Destination Receive::destination(std::size_t bytes) const {
  return {buffer_, bytes, stream_, stream_ ? Communicator::of(comm_).id() : 0};
}

// With either end enqueued, and no transfer.
Task<> Receive::deliver_enqueued() {
  Task<> delivery;
  if (slot_ticket_ && slot_ticket_->route == Route::stream) {
    if (!slot_refused_) delivery = transport::receive_from_slot(*this, *slot_ticket_, destination(taken_));
  } else if (slot_ticket_) {
    staging::HostCopy copy(*this, taken_, buffer_.context());
    co_await transport::empty_eager_slot(*this, *slot_ticket_, copy.buffer, taken_);
    delivery = transport::receive_from_block(*this, std::move(copy.block), destination(taken_));
  } else if (taken_ > 0) {
    delivery = transport::receive_from_block(*this, posted_buffer_.take_block(), destination(taken_));
  }
  co_await delivery;
}

// The host MPI has seen only raw bytes, so it is asked what it would have said. MPICH 4.0 checks nothing on
// a communicator of one rank.
Task<> Receive::refuse_partial_element() {
  co_await mpi_thread();
  const Communicator::Place& place = Communicator::of(comm_).place();
  const Job& job = engine().job;
  const int code = compat::try_partial_element(place.inter || place.size > 1 ? job.control() : job.alone(),
                                               transport::private_tag);
  if (code != MPI_SUCCESS) throw Unraised{code};
}

// The host MPI has written to GPU memory a message that is as long as an error ticket.
Task<> Receive::look_for_error_ticket() {
  TicketSized bytes{};
  const layout::Buffer landed = posted_buffer_.in_place() ? buffer_ : posted_buffer_.payload(taken_);
  const layout::Buffer on_host(address_of(bytes.data()), bytes.size());
  Task<> download = copy({landed}, {on_host}, bytes.size());
  co_await download;
  if (const auto ticket = transport::read_ticket(bytes.data()); ticket && ticket->topic == 0)
    take_ticket(*ticket);
}

Task<> Receive::complete() {
  // The wait for the message hides the question to the default stream.
  bool asks_streams = (!blocking_ || expects_ticket()) &&
                      !(buffer_.bytes() <= tuning::largest_mailbox_message && layout::fuses_at_once(buffer_));
  co_await Until([&] {
    if (claiming_) return false;
    waits_for_mpi = posted_ && !test();
    if (waits_for_mpi && transport::channel().any_died()) give_up_on_dead_sender();
    if (waits_for_mpi && std::exchange(asks_streams, false)) dependency.look_ahead();
    return !waits_for_mpi;
  });
  if (posted_buffer_.on_gpu() && taken_ == transport::ticket_bytes) co_await look_for_error_ticket();
  if (released_ != nullptr) co_await flag(*released_);
  if (released_ != nullptr && stream_) transport::launch_queued_copies();  // which read the buffer
  if (transfer_) {
    co_await flag(transfer_->complete);
    fail(transfer_->error());
    entry = transfer_->entry;
    if (held_back_) {
      Task<> rest =
          transport::receive_from_block(*this, std::move(held_back_), destination(bytes_held_back_));
      co_await rest;
    }
  } else if (stream_ || (slot_ticket_ && slot_ticket_->route == Route::stream)) {
    co_await deliver_enqueued();
    if (buffer_.touches_gpu() && taken_ > 0 && !failed()) report();
  } else if (slot_ticket_) {
    co_await transport::empty_eager_slot(*this, *slot_ticket_, buffer_, taken_);
    if (buffer_.touches_gpu() && taken_ > 0 && !failed()) report();
  } else if (taken_ > 0) {
    if (host_array_ && !posted_buffer_.in_place()) {
      posted_buffer_.read(pointer_to(buffer_.contiguous_start()), taken_);
    } else if (!posted_buffer_.in_place()) {
      const layout::Buffer payload = posted_buffer_.payload(taken_);
      co_await Until([&] { return upload_.start(*this, buffer_, payload, taken_, true); });
      co_await Until([&] { return upload_.has_ended(*this); });
    }
    if (buffer_.touches_gpu()) report();
  }
  if (slot_ticket_) engine().job.node().note_stream_wait_of(slot_ticket_->sender);
  upload_.cancel();
  fail(truncation_);
  if (signature_ && !failed() && signature_->ends_inside_element(taken_)) co_await refuse_partial_element();
}

}  // namespace ferry::p2p
