#include "p2p/send.hpp"

#include <fmt/format.h>

#include "compat/gpu_aware_mpi.hpp"
#include "compat/ucx_cache.hpp"
#include "p2p/arguments.hpp"
#include "p2p/send_queue.hpp"
#include "support/settings.hpp"
#include "transport/selection.hpp"

namespace ferry::p2p {
namespace {

// A probe receives every message of a ticket's length, which would complete a synchronous send
// too early. So such a send travels behind a real ticket.
bool looks_like_ticket(Mode mode, std::size_t bytes) {
  return mode == Mode::synchronous && bytes == transport::ticket_bytes;
}

// Whether the host MPI can be given this send as it is. Needs no lock.
bool is_host_send(Mode mode, const Data& data, const Envelope& to) {
  if (to.rank == MPI_PROC_NULL || !data.valid()) return true;
  const gpu::Kind kind = data.kind();
  if (kind == gpu::Kind::device) return false;
  if (kind == gpu::Kind::pinned && data.bytes() >= settings().pinned_threshold) return false;
  return mode != Mode::synchronous || !looks_like_ticket(mode, data.bytes());
}

// The same, but to save a question to the driver it may wrongly say no.
bool is_surely_host_send(Mode mode, const Data& data, const Envelope& to) {
  if (gpu::was_on_gpu(address_of(data.pointer)) && to.rank != MPI_PROC_NULL && data.valid() && data.count > 0)
    return false;
  return is_host_send(mode, data, to);
}

std::unique_ptr<Operation> start_send(Mode mode, const Data& data, const Envelope& to, bool blocking,
                                      bool on_host) {
  if (!on_host) {
    check_envelope(to, false);
    auto send = std::make_unique<Send>(mode, to);
    send->prepare([&] { on_host = !send->choose_route(data, blocking); });
    if (!on_host) send->start(data.bytes());
    if (!on_host) return send;
  }
  wait_for_queued_sends(to);
  MPI_Request request = MPI_REQUEST_NULL;
  pass_on(host_isend(mode, data, to, &request));
  return make_operation(host_request, request);
}

}  // namespace

bool Send::choose_route(const Data& data, bool blocking) {
  record.start();
  layout::Buffer buffer = locate(data, blocking);
  const bool on_gpu = buffer.touches_gpu();
  if (!on_gpu && is_host_send(mode_, data, to_)) return false;
  follow(buffer, blocking);
  const std::size_t bytes = buffer.bytes();
  const int peer = Communicator::of(to_.comm).job_rank(to_.rank);
  auto choice =
      transport::select_send({mode_ == Mode::buffered, looks_like_ticket(mode_, bytes)}, buffer, peer);
  if (mode_ == Mode::ready || !choice.route) mode_ = Mode::standard;
  if (!choice.route) {
    transfer_ = transport::offer(peer, std::move(buffer), std::exchange(dependency, {}));
    return true;
  }
  if (!on_gpu) return false;

  entry = {*choice.route, bytes, 0, choice.why};
  if (entry.route == Route::native && !choice.packed) {
    payload_ = pointer_to(buffer.contiguous_start());
  } else {
    staged_.pack(std::move(buffer), std::move(choice.packed));
    payload_ = staged_.base();
  }
  if (entry.route == Route::native) compat::check_ucx_cache(address_of(payload_), bytes);
  counters.sent[entry.route].add();
  if (settings().log_routes)
    say(fmt::format("send {} B to rank {}, tag {}, from GPU: {} ({})", bytes, to_.rank, to_.tag,
                    name_of(entry.route), entry.why));
  return true;
}

void Send::start(std::size_t bytes) {
  bytes_ = bytes;
  if (!transfer_ && !any_send_queued() && start_copy()) gpu::submit_streams();  // it hides what follows
  run(complete());
  queue_send(*this);
  if (transfer_) note_transfer_started(bytes);
  // MPI_Buffer_detach must find a buffered send, and without a helper nobody would post one later.
  if (mode_ == Mode::buffered || engine().helper == nullptr) wait_for_queued_sends(to_);
}

bool Send::start_copy() noexcept {
  if (staged_.empty()) return streams_passed();
  const auto& part = staged_.only_part();
  return copying_ = copying_ || OperationContext::start_copy({part.user}, {part.copy}, bytes_, copy_);
}

// A receiver that takes no tickets gets an empty message.
Data Send::error_ticket() {
  const Job& job = engine().job;
  if (engine().outlived_world || !job.exchanges_tickets_with(Communicator::of(to_.comm).job_rank(to_.rank)))
    return {};
  error_ticket_ = std::make_unique<transport::Ticket>();
  error_ticket_->secret = job.secret();
  error_ticket_->bytes = bytes_;
  error_ticket_->sender = job.rank();
  return {error_ticket_.get(), transport::ticket_bytes};
}

bool Send::post() noexcept {
  if (!has_ended(copy_)) return false;
  catching([&] {
    const compat::ContextForHostMpi context;
    const RawBytes raw(transfer_ ? transport::ticket_bytes : bytes_);
    const Data data{transfer_ ? &transfer_->ticket : payload_, raw.count(), raw.type()};
    pass_on(host_isend(failed() ? Mode::standard : mode_, failed() ? error_ticket() : data, to_, &request_));
  });
  if (transfer_ && failed()) transport::withdraw(*transfer_);
  return posted_ = true;
}

Task<> Send::complete() {
  co_await flag(posted_);
  if (transfer_) {
    co_await Until([this] { return !(waits_for_mpi = !transfer_->matched && !transfer_->complete); });
    co_await flag(transfer_->complete);
  }
  co_await Until([this] {
    const compat::ContextForHostMpi context;
    return has_ended(request_);
  });
  if (error_ticket_) explicit_bzero(&error_ticket_->secret, sizeof(Secret));
  if (!transfer_) co_return;
  explicit_bzero(&transfer_->ticket.secret, sizeof(Secret));
  fail(transfer_->error());
  entry = transfer_->entry;
}

std::unique_ptr<Operation> start_send(Mode mode, const Data& data, const Envelope& to, bool blocking) {
  return start_send(mode, data, to, blocking, is_surely_host_send(mode, data, to));
}

std::unordered_map<MPI_Request, Envelope>& host_persistent_sends() {
  static auto* const sends = new std::unordered_map<MPI_Request, Envelope>;
  return *sends;
}

int send(Mode mode, const Data& data, const Envelope& to) {
  const bool on_host = is_surely_host_send(mode, data, to);
  if (on_host && quiet()) return host_send(mode, data, to);
  const Lock lock;
  return start_send(mode, data, to, true, on_host)->wait();
}

int isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const bool on_host = is_surely_host_send(mode, data, to);
  if (on_host && quiet()) return host_isend(mode, data, to, request);
  const Lock lock;
  if (!on_host)
    return engine().requests.issue(to.comm, request,
                                   [&] { return start_send(mode, data, to, false, false); });
  wait_for_queued_sends(to);
  return host_isend(mode, data, to, request);
}

int send_init(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const Lock lock;
  if (is_host_send(mode, data, to)) {
    pass_on(host_send_init(mode, data, to, request));
    host_persistent_sends().insert_or_assign(*request, to);
    return MPI_SUCCESS;
  }
  check_envelope(to, false);
  return engine().requests.issue_persistent(to.comm, request, [mode, kept = KeptData(data), to] {
    return start_send(mode, kept.get(), to, false);
  });
}

}  // namespace ferry::p2p
