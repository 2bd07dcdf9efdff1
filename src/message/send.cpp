#include "message/send.hpp"

#include <fmt/format.h>

#include "message/queued_send.hpp"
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

// Why a send goes without a ticket, or null if it takes one.
const char* reason_for_no_ticket(Mode mode, const layout::Buffer& buffer, int peer) {
  const bool takes_tickets = engine().job().exchanges_tickets_with(peer) && !engine().has_outlived_world();
  if (takes_tickets && engine().has_helper() && looks_like_ticket(mode, buffer.bytes())) return nullptr;
  if (buffer.touches_gpu() && buffer.bytes() <= settings().eager_limit)
    return "no larger than FERRY_EAGER_LIMIT";
  if (mode == Mode::buffered) return "a buffered send cannot wait for its receiver";
  if (engine().job().solitary() || engine().has_outlived_world())
    return "faster routes need MPI_Init, and last until MPI_Finalize";
  if (!engine().has_helper()) return "there is no helper thread";
  if (engine().job().reaches_natively(peer))
    return "the host MPI cannot be given this memory, or the device pool is full";
  return takes_tickets ? nullptr : "the receiver is in another job, or has no GPU driver or helper thread";
}

void report_send(Route route, std::size_t bytes, const Envelope& to, const char* why) {
  counters.sent[route].add();
  if (settings().log_routes)
    say(fmt::format("send {} B to rank {}, tag {}, from GPU: {} ({})", bytes, to.rank, to.tag, name_of(route),
                    why));
}

// Null if the host MPI can be given the send as it is after all.
std::unique_ptr<QueuedSend> make_send(Mode mode, const Data& data, const Envelope& to, bool blocking) {
  const Record record = Record::started();
  const auto accounted = [&](std::unique_ptr<QueuedSend> send, const Entry& entry) {
    send->account(record, entry);
    return send;
  };
  layout::Buffer buffer = data.locate();
  if (!buffer.touches_gpu() && is_plain_send(mode, data, to)) return nullptr;
  buffer.bind();
  const std::size_t bytes = buffer.bytes();
  const int peer = Communicator::of(to.comm).job_rank(to.rank);
  if (mode == Mode::ready) mode = Mode::standard;
  if (engine().job().reaches_natively(peer) && mode != Mode::buffered && buffer.all_on_gpu()) {
    if (auto send = send_from_gpu(mode, buffer, to, blocking)) {
      report_send(Route::native, bytes, to, "the receiver is on another node, and the host MPI is GPU-aware");
      return accounted(std::move(send), {Route::native, bytes});
    }
  }
  const char* const no_ticket = reason_for_no_ticket(mode, buffer, peer);
  if (no_ticket == nullptr) return accounted(send_behind_ticket(std::move(buffer), peer, to, blocking), {});
  if (!buffer.touches_gpu()) return nullptr;
  const Route route = bytes <= settings().eager_limit ? Route::eager : Route::staged;
  report_send(route, bytes, to, no_ticket);
  return accounted(send_through_host(mode, std::move(buffer), to, blocking),
                   {route, bytes, bytes, no_ticket});
}

std::unique_ptr<Operation> enqueue_send(Engine::Lock& lock, Mode mode, std::unique_ptr<QueuedSend> send) {
  // A lone send starts at once. Those that follow it collect, to share a copy.
  Engine& e = engine();
  const bool first = e.outbox().empty();
  e.outbox().add(*send);
  if (first) {
    e.outbox().advance();
    gpu::submit_streams();
  }
  e.note_send();
  if (send->bytes_behind_ticket() > 0) e.note_start(send->bytes_behind_ticket());
  // MPI_Buffer_detach must find a buffered send, and without a helper nobody would post one later.
  if (mode == Mode::buffered || !e.has_helper()) clear_the_way(lock, send->envelope());
  return send;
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

bool is_surely_plain_send(Mode mode, const Data& data, const Envelope& to) {
  if (gpu::was_on_gpu(address_of(data.pointer)) && to.rank != MPI_PROC_NULL && data.valid() && data.count > 0)
    return false;
  return is_plain_send(mode, data, to);
}

void clear_the_way(Engine::Lock& lock, const Envelope& to) {
  lock.drive([&] { return !engine().outbox().holds_any_for(to); });
}

std::unique_ptr<Operation> start_send(Engine::Lock& lock, Mode mode, const Data& data, const Envelope& to,
                                      bool blocking) {
  if (is_surely_plain_send(mode, data, to)) return start_native(lock, mode, data, to);
  return start_own_send(lock, mode, data, to, blocking);
}

std::unique_ptr<Operation> start_own_send(Engine::Lock& lock, Mode mode, const Data& data, const Envelope& to,
                                          bool blocking) {
  check_envelope(engine().job(), to, false);
  std::unique_ptr<QueuedSend> send;
  try {
    send = make_send(mode, data, to, blocking);
  } catch (const Error& error) {
    if (!error.is_accident()) throw;
    send = send_apology(std::current_exception(), data.bytes(), to);
  }
  return send ? enqueue_send(lock, mode, std::move(send)) : start_native(lock, mode, data, to);
}

std::unique_ptr<Operation> start_failed_send(Engine::Lock& lock, const std::exception_ptr& failure,
                                             std::size_t bytes, const Envelope& to) {
  check_envelope(engine().job(), to, false);
  return enqueue_send(lock, Mode::standard, send_apology(failure, bytes, to));
}

}  // namespace ferry::message
