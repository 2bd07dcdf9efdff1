#include "message/send.hpp"

#include <fmt/format.h>

#include <cstring>

#include "layout/copy.hpp"
#include "message/local_copy.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::message {
namespace {

using datatype::Data;

// A probe receives every message of a ticket's length, which would complete a synchronous send
// too early. So such a send travels behind a real ticket.
bool looks_like_ticket(Mode mode, std::size_t bytes) {
  return mode == Mode::synchronous && bytes == route::ticket_bytes;
}

// A send that waits its turn in the outbox.
class QueuedSend : public Operation, public Outgoing {
 public:
  explicit QueuedSend(const Envelope& to) : to_(to) {}
  const Envelope& envelope() const final { return to_; }

 protected:
  void hand_to_mpi(Mode mode, const void* payload, std::size_t bytes) {
    const RawBytes raw(bytes);
    pass_on(native_isend(mode, {payload, raw.count(), raw.type()}, to_, &native_));
  }
  bool sent() {
    int done = 1;
    if (native_ != MPI_REQUEST_NULL) pass_on(PMPI_Test(&native_, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }
  bool posted_ = false;

 private:
  Envelope to_;
  MPI_Request native_ = MPI_REQUEST_NULL;
};

// Downloads the payload, then sends it as ordinary data.
class StagedSend final : public QueuedSend {
 public:
  StagedSend(Mode mode, layout::Buffer buffer, const Envelope& to, bool blocking)
      : QueuedSend(to), mode_(mode), buffer_(std::move(buffer)), staged_(buffer_.bytes(), buffer_) {
    copying_ = blocking &&
               layout::copy_behind_default_stream({buffer_}, {staged_.buffer}, buffer_.bytes(), download_);
    if (copying_) {
      gpu::submit_lanes();
    } else {
      gate_ = buffer_.gate();
    }
  }

  bool prepare() noexcept override {
    try {
      if (copying_) return true;
      if (!gate_.open()) return false;
      layout::copy({buffer_}, {staged_.buffer}, buffer_.bytes(), download_);
    } catch (...) {
      fail(std::current_exception());
    }
    return true;
  }

  bool post() noexcept override {
    try {
      if (!download_.done()) return false;
      if (!failure()) hand_to_mpi(mode_, staged_.data(), buffer_.bytes());
    } catch (...) {
      fail(std::current_exception());
    }
    return posted_ = true;
  }

 private:
  State step() override {
    if (!posted_) return State::with_ferry;
    return sent() ? State::complete : State::with_mpi;
  }

  Mode mode_;
  layout::Buffer buffer_;
  HostCopy staged_;
  gpu::Gate gate_;
  bool copying_ = false;
  gpu::Completion download_;
};

// Sends a ticket, and completes when a route has taken the payload.
class TicketSend final : public QueuedSend {
 public:
  TicketSend(layout::Buffer buffer, int peer, const Envelope& to) : QueuedSend(to) {
    gpu::Gate gate = buffer.gate();
    transfer_ = engine().exchange().offer(peer, std::move(buffer), std::move(gate));
  }

  bool prepare() noexcept override { return true; }

  bool post() noexcept override {
    try {
      hand_to_mpi(Mode::standard, &transfer_->ticket, route::ticket_bytes);
    } catch (...) {
      fail(std::current_exception());
      engine().exchange().withdraw(*transfer_);
    }
    return posted_ = true;
  }

 private:
  State step() override {
    if (!transfer_->complete) return posted_ && transfer_->peer_id == 0 ? State::with_mpi : State::with_ferry;
    if (!sent()) return State::with_ferry;
    explicit_bzero(transfer_->ticket.secret.data(), sizeof(route::Secret));
    fail(transfer_->failure);
    return State::complete;
  }

  route::Exchange::Handle transfer_;
};

// Why a send goes without a ticket, or null if it takes one.
const char* reason_for_no_ticket(Mode mode, const layout::Buffer& buffer, bool is_neighbour) {
  if (is_neighbour && engine().has_helper() && looks_like_ticket(mode, buffer.bytes())) return nullptr;
  if (buffer.touches_gpu() && buffer.bytes() <= settings().eager_limit)
    return "no larger than FERRY_EAGER_LIMIT";
  if (mode == Mode::buffered) return "a buffered send cannot wait for its receiver";
  if (!engine().has_helper()) return "there is no helper thread";
  return is_neighbour ? nullptr : "the receiver is on another node, or takes no tickets";
}

std::unique_ptr<Operation> start_native(Engine::Lock& lock, Mode mode, const Data& data, const Envelope& to) {
  clear_the_way(lock, to);
  MPI_Request request = MPI_REQUEST_NULL;
  pass_on(native_isend(mode, data, to, &request));
  return std::make_unique<NativeOperation>(request);
}

}  // namespace

bool is_plain_send(Mode mode, const Data& data, const Envelope& to) {
  if (to.rank == MPI_PROC_NULL || !data.valid()) return true;
  const gpu::Kind kind = data.kind();
  if (kind == gpu::Kind::device) return false;
  if (kind == gpu::Kind::pinned && data.bytes() >= settings().pinned_threshold) return false;
  return mode != Mode::synchronous || !looks_like_ticket(mode, data.bytes());
}

void clear_the_way(Engine::Lock& lock, const Envelope& to) {
  lock.drive([&] { return !engine().outbox().holds_any_for(to); });
}

std::unique_ptr<Operation> start_send(Engine::Lock& lock, Mode mode, const Data& data, const Envelope& to,
                                      bool blocking) {
  if (is_plain_send(mode, data, to)) return start_native(lock, mode, data, to);
  return start_own_send(lock, mode, data, to, blocking);
}

std::unique_ptr<Operation> start_own_send(Engine::Lock& lock, Mode mode, const Data& data, const Envelope& to,
                                          bool blocking) {
  Engine& e = engine();
  check_envelope(e.job(), to, false);
  layout::Buffer buffer = data.locate();
  buffer.bind();
  const std::size_t bytes = buffer.bytes();
  const auto peer = Communicator::of(to.comm).neighbour(e.job(), to.rank);
  const char* const no_ticket = reason_for_no_ticket(mode, buffer, peer.has_value());
  if (no_ticket != nullptr && !buffer.touches_gpu()) return start_native(lock, mode, data, to);

  std::unique_ptr<QueuedSend> send;
  if (peer && no_ticket == nullptr) {
    send = std::make_unique<TicketSend>(std::move(buffer), *peer, to);
  } else {
    send = std::make_unique<StagedSend>(mode == Mode::ready ? Mode::standard : mode, std::move(buffer), to,
                                        blocking);
    const Route route = bytes <= settings().eager_limit ? Route::eager : Route::staged;
    counters.sent[route].add();
    if (settings().log_routes)
      say(fmt::format("send {} B to rank {}, tag {}, from GPU: {} ({})", bytes, to.rank, to.tag,
                      name_of(route), no_ticket));
  }
  // A lone send starts at once. Those that follow it collect, to share a copy.
  const bool first = e.outbox().empty();
  e.outbox().add(*send);
  if (first) {
    e.outbox().advance();
    gpu::submit_lanes();
  }
  if (no_ticket == nullptr) e.note_start(bytes);
  // MPI_Buffer_detach must find a buffered send, and without a helper nobody would post one later.
  if (mode == Mode::buffered || !e.has_helper()) clear_the_way(lock, to);
  return send;
}

}  // namespace ferry::message
