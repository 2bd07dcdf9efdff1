#include "p2p/send.hpp"

#include <fmt/format.h>
#include "datatype/recent_host_array.hpp"

#include "compat/gpu_aware_mpi.hpp"
#include "compat/ucx_cache.hpp"
#include "p2p/completion.hpp"
#include "p2p/host_message.hpp"
#include "p2p/native_array.hpp"
#include "p2p/send_queue.hpp"
#include "support/settings.hpp"
#include "transport/eager_slot.hpp"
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
  const gpu::Kind kind = is_host_only(to.comm) ? gpu::Kind::pageable : data.kind();
  if (kind == gpu::Kind::device) return false;
  if (kind == gpu::Kind::pinned && data.bytes() >= settings().pinned_threshold) return false;
  return mode != Mode::synchronous || !looks_like_ticket(mode, data.bytes());
}

[[gnu::tls_model("initial-exec")]] thread_local constinit datatype::RecentHostArray recently_sent;

[[gnu::noinline]] bool is_new_host_send(Mode mode, const Data& data, const Envelope& to) {
  if (!data.valid()) return true;
  if ((gpu::was_on_gpu(address_of(data.pointer)) && data.count > 0) || !is_host_send(mode, data, to))
    return false;
  recently_sent.note(data);
  return true;
}

// The same as `is_host_send`, but to save a question to the driver it may wrongly say no.
[[gnu::always_inline]] inline bool is_surely_host_send(Mode mode, const Data& data, const Envelope& to) {
  if (to.rank == MPI_PROC_NULL) return true;
  LazyTicks now;
  const std::size_t bytes = recently_sent.bytes_of(data, now);
  if (bytes == 0) return is_new_host_send(mode, data, to);
  return !looks_like_ticket(mode, bytes) && (!recently_sent.pinned() || bytes < settings().pinned_threshold);
}

// If the host MPI may have it at once.
std::optional<NativeArray> native_array_for(Mode mode, const Data& data, const Envelope& to, bool on_host) {
  if (on_host || engine().job.agreed().native == 0 || mode == Mode::buffered || any_send_queued())
    return std::nullopt;
  check_envelope(to, false);
  return NativeArray::of(data, to);
}

std::unique_ptr<Operation> start_in_order(Mode mode, const Data& data, const Envelope& to, bool blocking,
                                          bool on_host) {
  if (!on_host || is_send_queued_for(to)) {
    check_envelope(to, false);
    auto send = std::make_unique<Send>(mode, to);
    if (!on_host) send->prepare([&] { on_host = !send->choose_route(data, blocking); });
    if (!on_host || is_send_queued_for(to)) {
      if (on_host) send->keep_as_it_is(data);
      send->start(data.bytes());
      return send;
    }
  }
  MPI_Request request = MPI_REQUEST_NULL;
  pass_on(host_isend(mode, data, to, &request));
  return make_operation(host_request, request);
}

std::unique_ptr<Operation> start_send(Mode mode, const Data& data, const Envelope& to, bool blocking,
                                      bool on_host) {
  const auto array = native_array_for(mode, data, to, on_host);
  return array ? array->start_send(mode, to) : start_in_order(mode, data, to, blocking, on_host);
}

[[gnu::noinline]] int issue_send(Mode mode, const Data& data, const Envelope& to, bool on_host,
                                 MPI_Request* request) {
  const Lock lock;
  return engine().requests.issue(to.comm, request,
                                 [&] { return start_send(mode, data, to, false, on_host); });
}

}  // namespace

bool Send::choose_route(const Data& data, bool blocking) {
  record.start();
  layout::Buffer buffer = locate(data, blocking);
  const bool on_gpu = buffer.touches_gpu();
  if (!on_gpu && is_host_send(mode_, data, to_)) return false;
  const std::size_t bytes = buffer.bytes();
  const int peer = Communicator::of(to_.comm).job_rank(to_.rank);
  if (compat::misorders_backlog) backlog_ = Backlog::to(peer);
  if (enqueue(peer, buffer, blocking)) return true;
  follow(buffer, blocking);
  auto choice =
      transport::select_send({mode_ == Mode::buffered, looks_like_ticket(mode_, bytes)}, buffer, peer);
  if (!choice.route) {
    transfer_ = transport::offer(peer, std::move(buffer), std::exchange(dependency, {}),
                                 transport::UserSend{to_.tag, mode_ == Mode::synchronous});
    return true;
  }
  if (!on_gpu) return false;
  const std::uint64_t gpu = settings().log_routes ? buffer.context()->gpu() : 0;
  mode_ = without_ready(mode_);

  entry = {*choice.route, bytes, 0, choice.why};
  blocking_ = blocking;
  collects_ = entry.route != Route::native && staging::is_worth_fusing(buffer);
  if (entry.route == Route::native && !choice.packed) {
    payload_ = pointer_to(buffer.contiguous_start());
  } else if (!take_slot(peer, buffer)) {
    staged_.pack(std::move(buffer), std::move(choice.packed));
    payload_ = staged_.base();
  }
  if (entry.route == Route::native) compat::check_ucx_cache(address_of(payload_), bytes);
  report_sent(entry, to_, gpu);
  return true;
}

void report_sent(const Entry& entry, const Envelope& to, std::uint64_t gpu) {
  counters.sent[entry.route].add();
  if (settings().log_routes)
    say(fmt::format("send {} B to rank {}, tag {}, from GPU: {} ({}){}", entry.bytes, to.rank, to.tag,
                    name_of(entry.route), entry.why, transport::sharing_note(gpu, gpu)));
}

bool Send::enqueue(int peer, layout::Buffer& buffer, bool blocking) {
  const auto stream = transport::stream_for_message(buffer, false);
  if (!stream) return false;
  enqueued_ = transport::EnqueuedSend::start(*stream, buffer, peer,
                                             {to_.tag, mode_ == Mode::synchronous, mode_ == Mode::buffered},
                                             Communicator::of(to_.comm).id());
  if (!enqueued_) return false;
  if (!blocking) transport::leave_puts_queued(*stream);
  entry = {Route::stream, buffer.bytes(), 0, stream->is_capturing() ? "captured in a graph" : "enqueued"};
  report_sent(entry, to_, stream->context().gpu());
  return true;
}

// The other modes need the host MPI to carry the data.
bool Send::take_slot(int peer, layout::Buffer& buffer) {
  if (!collects_ || entry.route != Route::eager || mode_ != Mode::standard) return false;
  transport::Ticket ticket;
  transport::EagerSlot slot = transport::take_eager_slot(peer, buffer, to_.tag, ticket);
  if (slot.block) in_slot_.reset(new InSlot{{}, ticket, std::move(buffer), std::move(slot)});
  return in_slot_ != nullptr;
}

void Send::start(std::size_t bytes) {
  bytes_ = bytes;
  if (!has_ticket() &&
      (mode_ != Mode::standard || entry.route == Route::native || bytes > compat::usually_eager_bytes))
    backlog_ = nullptr;
  if (!has_ticket() && !collects_ && !any_send_queued() && start_copy())
    gpu::submit_streams();  // it hides what follows
  run(complete());
  queue_send(*this);
  if (collects_ && blocking_) start_copy();
  if (transfer_) note_transfer_started(bytes);
  if (in_slot_)
    spawn_now(in_background(transport::fill_eager_slot(*this, in_slot_->buffer, std::move(in_slot_->slot))));
}

bool Send::start_copy() noexcept {
  if (in_slot_ || enqueued_) return true;
  if (staged_.empty()) return lies_ready_ = streams_passed();
  const auto& part = staged_.only_part();
  return copy_.start(*this, part.user, part.copy, bytes_, false);
}

// A peer outside the job knows this rank only from the communicator.
Data Send::error_ticket() {
  Communicator& communicator = Communicator::of(to_.comm);
  const bool shares_job = !engine().job.solitary() && communicator.job_rank(to_.rank) != MPI_UNDEFINED;
  error_ticket_ = std::make_unique<transport::Ticket>(
      transport::error_ticket_for(bytes_, shares_job ? engine().job.rank() : communicator.place().rank));
  error_ticket_->captured = notice().fault == Fault::capture ? 1 : 0;
  error_ticket_->checksum = error_ticket_->digest();
  return {error_ticket_.get(), transport::ticket_bytes};
}

// A receiver on another node may be unable to answer, so there the host MPI tells of the match.
void Send::post_ticket() {
  const Job& job = engine().job;
  const int peer = transfer_ ? transfer_->peer : Communicator::of(to_.comm).job_rank(to_.rank);
  const bool on_node = job.is_local(peer);
  const transport::Ticket& ticket = transfer_ ? transfer_->ticket : enqueued_->ticket;
  pass_on(host_isend(on_node || enqueued_ ? Mode::standard : Mode::synchronous,
                     {&ticket, transport::ticket_bytes}, to_, &request_));
  if (enqueued_) enqueued_->posted();
  if (!on_node || !ticket.expects_answer()) return;
  RankState& receiver = job.node().state_of(peer);
  ++receiver.unclaimed_tickets;
  receiver.doorbell.tell(Doorbell::work);
}

bool Send::post() noexcept {
  if (!copy_.has_ended(*this) || (backlog_ != nullptr && !backlog_->has_room())) return false;
  catching([&] {
    const compat::ContextForHostMpi context;
    if ((transfer_ || enqueued_) && !failed()) return post_ticket();
    if (in_slot_)
      return pass_on(host_isend(mode_, {&in_slot_->ticket, transport::ticket_bytes}, to_, &request_));
    const RawBytes raw(bytes_);
    const Data data = host_data_ ? host_data_->get() : Data{payload_, raw.count(), raw.type()};
    pass_on(host_isend(failed() ? Mode::standard : mode_, failed() ? error_ticket() : data, to_, &request_));
  });
  if (backlog_ != nullptr) complaining([&] { place_in_backlog_.emplace(*backlog_, *this, request_); });
  if (transfer_ && failed()) transport::withdraw(*transfer_);
  if (in_slot_ && request_ == MPI_REQUEST_NULL) transport::withdraw_eager_slot(in_slot_->ticket);
  return posted_ = true;
}

Task<> Send::complete() {
  co_await flag(posted_);
  if (transfer_ && !failed() && !engine().job.is_local(transfer_->peer)) {
    co_await end_of(request_);
    transport::mark_matched(*transfer_);
  }
  if (transfer_) {
    co_await Until([this] { return !(waits_for_mpi = !transfer_->matched && !transfer_->complete); });
    co_await flag(transfer_->complete);
  }
  co_await Until([this] {
    const compat::ContextForHostMpi context;
    return has_ended(request_);
  });
  place_in_backlog_.reset();
  if (enqueued_) {
    explicit_bzero(&enqueued_->ticket.secret, sizeof(Secret));
    co_await Until([this] { return !(waits_for_mpi = !enqueued_->is_complete(*this)); });
  }
  if (error_ticket_) explicit_bzero(error_ticket_.get(), transport::ticket_bytes);
  if (in_slot_) explicit_bzero(&in_slot_->ticket.secret, sizeof(Secret));
  if (!transfer_) co_return;
  explicit_bzero(&transfer_->ticket.secret, sizeof(Secret));
  fail(transfer_->error());
  entry = transfer_->entry;
}

std::unique_ptr<Operation> start_send(Mode mode, const Data& data, const Envelope& to, bool blocking) {
  return start_send(mode, data, to, blocking, is_surely_host_send(mode, data, to));
}

bool goes_straight_to_host(Mode mode, const Data& data, const Envelope& to) {
  return !any_send_queued_on(to.comm) && is_surely_host_send(mode, data, to);
}

int send(Mode mode, const Data& data, const Envelope& to) {
  const bool on_host = is_surely_host_send(mode, data, to);
  if (on_host && quiet()) {
    tell_helper(Doorbell::matching);
    return host_send(mode, data, to);
  }
  if (on_host && !any_send_queued_on(to.comm)) {
    MPI_Request request = MPI_REQUEST_NULL;
    pass_on(host_isend(mode, data, to, &request));
    return complete_one("MPI_Send", &request, nullptr, MPI_STATUS_IGNORE);
  }
  const Lock lock;
  const auto array = native_array_for(mode, data, to, on_host);
  if (array && helper_can_take_over()) return array->send(mode, to);
  const auto send = array ? array->start_send(mode, to) : start_in_order(mode, data, to, true, on_host);
  gpu::launch_fused_copies();
  return send->wait();
}

int isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const bool on_host = is_surely_host_send(mode, data, to);
  if (on_host && !any_send_queued_on(to.comm)) return host_isend(mode, data, to, request);
  return issue_send(mode, data, to, on_host, request);
}

// Even one from host memory is Ferry's, since a start may have to wait for earlier sends.
int send_init(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const Lock lock;
  check_envelope(to, false);
  const datatype::KeptData kept = check_and_keep(data);
  std::function<bool(Request&)> on_host;
  if (is_host_send(mode, data, to))
    on_host = [mode, kept, to](Request& own) { return post_host_send(own, mode, kept.get(), to); };
  return engine().requests.issue_persistent(
      to.comm, request, [mode, kept, to] { return start_send(mode, kept.get(), to, false); },
      std::move(on_host));
}

}  // namespace ferry::p2p
