#include "p2p/receive.hpp"

#include <fmt/format.h>

#include "compat/gpu_aware_mpi.hpp"
#include "p2p/arguments.hpp"
#include "p2p/posted_receives.hpp"
#include "p2p/send_queue.hpp"
#include "support/settings.hpp"
#include "transport/selection.hpp"

namespace ferry::p2p {
namespace {

constexpr const char* too_long = "the message is longer than the buffer";

// The host MPI's own blocking call, for a host array while nothing else is in flight. It takes no lock, and
// becomes a Receive only if a ticket comes.
int block_in_host_mpi(const Data& data, const Envelope& from, MPI_Status* user_status) {
  const std::size_t capacity = data.bytes();
  const bool in_place = capacity >= transport::ticket_bytes;
  const Data target = in_place ? data : Data{compat::overrun_area(), transport::ticket_bytes};
  MPI_Status own_status;
  MPI_Status& status = user_status == MPI_STATUS_IGNORE ? own_status : *user_status;
  pass_on(FERRY_LARGE(PMPI_Recv)(target.writable(), host_count(target.count), target.type, from.rank,
                                 from.tag, from.comm, &status));
  const std::size_t sent = received_bytes(status);
  if (const auto ticket =
          sent == transport::ticket_bytes ? transport::take_ticket(target.writable()) : std::nullopt) {
    const Lock lock;
    Receive receive(data, from.comm, nullptr, true);
    receive.start(*ticket, status);
    return receive.wait(user_status);
  }
  if (in_place) return MPI_SUCCESS;
  if (capacity > 0) std::memcpy(data.writable(), target.pointer, std::min(sent, capacity));
  if (sent <= capacity) return MPI_SUCCESS;
  set_received_bytes(status, capacity);
  throw Error(Fault::truncated, too_long);
}

}  // namespace

Receive::Receive(const Data& data, MPI_Comm comm, const Envelope* from, bool blocking)
    : comm_(comm), blocking_(blocking), host_array_(is_host_array(data)) {
  run(complete());
  if (from != nullptr && (blocking || !host_array_)) check_envelope(*from, true);
  if (from != nullptr && from->rank == MPI_PROC_NULL) return;
  if (host_array_) {
    buffer_ = {address_of(data.pointer), data.bytes()};
    posted_buffer_.place(*this, data);
    return;
  }
  check_data(data);
  bool natively = false;
  prepare([&] {
    layout::Buffer buffer = locate(data, blocking);
    if (buffer.touches_gpu()) record.start();
    follow(buffer, blocking);
    buffer_ = std::move(buffer);
    natively = engine().job.agreed().native != 0 && from != nullptr && from->rank != MPI_ANY_SOURCE &&
               transport::passes_natively(buffer_, Communicator::of(comm).job_rank(from->rank));
  });
  if (!natively || !posted_buffer_.place_on_gpu(*this)) posted_buffer_.place(*this, data);
}

void Receive::start(const Envelope& from) noexcept {
  if (from.rank == MPI_PROC_NULL) {
    status.MPI_SOURCE = MPI_PROC_NULL;
    return;
  }
  const compat::ContextForHostMpi context;
  if (auto message = unexpected_queue().take(from)) return start(std::move(*message));
  const Data& target = posted_buffer_.target();
  mark_posted(FERRY_LARGE(PMPI_Irecv)(target.writable(), static_cast<HostCount>(target.count), target.type,
                                      from.rank, from.tag, from.comm, &request_));
}

void Receive::start(UnexpectedMessage message) noexcept {
  const Data& target = posted_buffer_.target();
  if (!message.bytes)
    return mark_posted(FERRY_LARGE(PMPI_Imrecv)(target.writable(), static_cast<HostCount>(target.count),
                                                target.type, &message.handle, &request_));
  status = message.status;
  request_ = message.request;
  probed_ = std::move(message.bytes);
  mark_posted(MPI_SUCCESS);
  look_for_ticket();
}

void Receive::start(const transport::Ticket& ticket, const MPI_Status& envelope) {
  status = envelope;
  claim(ticket);
}

void Receive::mark_posted(int code) {
  refused_ = code != MPI_SUCCESS;
  if (refused_) return fail(std::make_exception_ptr(Raised{code}));
  posted_ = true;
  posted_receives().add(*this);
  if (buffer_.touches_gpu()) count_urgent(1);
}

void Receive::unpost() {
  if (!std::exchange(posted_, false)) return;
  posted_receives().remove(*this);
  if (buffer_.touches_gpu()) count_urgent(-1);
}

bool Receive::expects_ticket() const {
  return buffer_.bytes() > settings().eager_limit && buffer_.touches_gpu() && !posted_buffer_.on_gpu();
}

void Receive::cancel() {
  if (!posted_ || probed_) return;
  cancel_asked_ = true;
  pass_on(PMPI_Cancel(&request_));
}

// Asking about a request that holds no ticket could call the user's error handler.
void Receive::look_for_ticket() noexcept {
  catching([&] {
    if ((probed_ || posted_buffer_.shows(engine().job.secret())) && test()) ++steps_taken;
  });
}

bool Receive::test() {
  const compat::ContextForHostMpi context;
  std::optional<compat::WorldMuted> muted;
  if (compat::WorldMuted::needed && blocking_ && comm_ != MPI_COMM_WORLD && !engine().user_threads)
    muted.emplace();
  int done = 0;
  const int code = PMPI_Test(&request_, &done, probed_ ? MPI_STATUS_IGNORE : &status);
  if (code == MPI_SUCCESS && done == 0) return false;
  unpost();
  if (code != MPI_SUCCESS) {
    take(received_bytes(status));
    truncation_ = muted ? std::make_exception_ptr(Unraised{code}) : std::make_exception_ptr(Raised{code});
    return true;
  }
  int cancelled = 0;
  if (cancel_asked_) PMPI_Test_cancelled(&status, &cancelled);
  if (cancelled == 0) land();
  return true;
}

void Receive::land() {
  if (probed_) {
    posted_buffer_.fill(*probed_);
    explicit_bzero(probed_->data(), sizeof(Secret));
    set_received_bytes(status, transport::ticket_bytes);
  }
  const std::size_t sent = received_bytes(status);
  const auto ticket = sent == transport::ticket_bytes ? posted_buffer_.take_ticket() : std::nullopt;
  ticket ? claim(*ticket) : take(sent);
}

void Receive::take(std::size_t sent) {
  taken_ = std::min(sent, buffer_.bytes());
  if (taken_ == sent) return;
  truncation_ = std::make_exception_ptr(Error(Fault::truncated, too_long));
  set_received_bytes(status, taken_);
}

void Receive::claim(const transport::Ticket& ticket) {
  if (ticket.topic == 0) fail(ErrorNotice{ticket.sender});
  if (ticket.topic != 0) take(ticket.bytes);
  set_received_bytes(status, taken_);
  if (ticket.topic == 0) return;
  record.start();
  posted_buffer_.give_back();
  // Whether it is pinned matters only now.
  if (host_array_)
    attempt([&] { buffer_ = layout::Buffer::locate(buffer_.contiguous_start(), buffer_.layout()); });
  transfer_ = transport::claim(ticket, failed() ? layout::Buffer() : buffer_, dependency);
  transfer_->tag = status.MPI_TAG;
}

void Receive::report() {
  const bool natively = posted_buffer_.on_gpu();
  entry.bytes = taken_;
  took(
      natively ? Route::native : transport::route_without_ticket(taken_),
      natively ? "the sender is on another node, and the host MPI is GPU-aware" : "it came as ordinary data");
  counters.received[entry.route].add();
  if (settings().log_routes)
    say(fmt::format("receive {} B from rank {}, tag {}, to GPU: {} ({})", taken_, status.MPI_SOURCE,
                    status.MPI_TAG, name_of(entry.route), entry.why));
}

Task<> Receive::complete() {
  // The wait for the message hides the question to the default stream.
  bool asks_streams = !blocking_ || expects_ticket();
  co_await Until([&] {
    waits_for_mpi = posted_ && !test();
    if (waits_for_mpi && std::exchange(asks_streams, false)) dependency.look_ahead();
    return !waits_for_mpi;
  });
  if (transfer_) {
    co_await flag(transfer_->complete);
    fail(transfer_->error());
    entry = transfer_->entry;
  } else if (taken_ > 0) {
    if (host_array_ && !posted_buffer_.in_place()) {
      posted_buffer_.read(pointer_to(buffer_.contiguous_start()), taken_);
    } else if (!posted_buffer_.in_place()) {
      const layout::Buffer payload = posted_buffer_.payload(taken_);
      Task<> upload = copy({payload}, {buffer_}, taken_);
      co_await upload;
    }
    if (buffer_.touches_gpu()) report();
  }
  fail(truncation_);
}

std::unique_ptr<Receive> start_receive(const Data& data, const Envelope& from) {
  auto receive = std::make_unique<Receive>(data, from.comm, &from, false);
  receive->start(from);
  if (receive->refused()) receive->throw_if_failed();
  if (receive->expects_ticket()) note_transfer_started(data.bytes());
  return receive;
}

// No probe may have taken the message, or take it while the host MPI's call waits.
int receive(const Data& data, const Envelope& from, MPI_Status* status) {
  if (quiet() && !engine().user_threads && unexpected_queue().empty() && is_host_array(data))
    return block_in_host_mpi(data, from, status);
  const Lock lock;
  Receive receive(data, from.comm, &from, true);
  receive.start(from);
  return receive.wait(status);
}

int ireceive(const Data& data, const Envelope& from, MPI_Request* request) {
  const Lock lock;
  return engine().requests.issue(from.comm, request, [&] { return start_receive(data, from); });
}

int receive_init(const Data& data, const Envelope& from, MPI_Request* request) {
  const Lock lock;
  check_envelope(from, true);
  return engine().requests.issue_persistent(
      from.comm, request, [kept = KeptData(data), from] { return start_receive(kept.get(), from); });
}

}  // namespace ferry::p2p
