#include "p2p/host_message.hpp"

#include "p2p/receive.hpp"
#include "p2p/send_queue.hpp"

namespace ferry::p2p {
namespace {

using Stage = HostMessage::Stage;

bool shows_secret(const HostMessage& message) { return begins_with_secret(message.first_byte); }

// Returns the stage that it had, which is `watched` if this thread now holds it. Others hold one only for a
// moment.
Stage hold(HostMessage& message) {
  Stage stage = message.stage.load(std::memory_order_acquire);
  while (stage == Stage::held ||
         (stage == Stage::watched && !message.stage.compare_exchange_weak(stage, Stage::held))) {
    sched_yield();
    stage = message.stage.load(std::memory_order_acquire);
  }
  return stage;
}

Task<> ended_with(Operation& op, MPI_Status status) {
  op.status = status;
  co_return;
}

// This thread holds it, and the lock.
[[gnu::noinline]] void hand_to_receive(Request& request) {
  try {
    request.operation = std::make_unique<Receive>(request.message, request.comm.handle());
  } catch (...) {
    request.message.stage = Stage::watched;
    throw;
  }
  request.message.stage = Stage::none;
}

}  // namespace

bool post_host_receive(Request& request, const Data& data, std::size_t bytes, const Envelope& from) {
  HostMessage& message = request.message;
  message.start = data.writable();
  message.capacity = bytes;
  message.code = MPI_SUCCESS;
  message.first_byte = static_cast<std::byte*>(message.start);
  Data target = data;
  if (message.capacity < transport::ticket_bytes) {
    static_assert(compat::short_element_bytes == transport::ticket_bytes);
    message.first_byte = message.landing.data();
    target = compat::overruns_receives ? Data{message.first_byte, 2, compat::short_element()}
                                       : Data{message.first_byte, compat::short_room};
  }
  wipe_stale_ticket(message.first_byte);
  {
    const MatchingScope matching(from.comm);
    if (unexpected_queue().has_any_on(from.comm)) return false;
    pass_on(FERRY_LARGE(PMPI_Irecv)(target.writable(), host_count(target.count), target.type, from.rank,
                                    from.tag, from.comm, &message.request));
  }
  message.stage.store(Stage::watched, std::memory_order_release);
  tell_helper(Doorbell::matching);
  return true;
}

bool post_host_send(Request& request, Mode mode, const Data& data, const Envelope& to) {
  if (any_send_queued_on(to.comm)) return false;
  pass_on(host_isend(mode, data, to, &request.message.request));
  request.message.code = MPI_SUCCESS;
  request.message.stage.store(Stage::sending, std::memory_order_relaxed);
  return true;
}

// A Receive takes over from wherever this has got to.
HostProgress test_host_message(Request& request) {
  HostMessage& message = request.message;
  const Stage stage = hold(message);
  if (stage == Stage::none) return HostProgress::has_operation;
  if (stage == Stage::ended) return HostProgress::ended;
  int done = 0;
  message.code = PMPI_Test(&message.request, &done, &message.status);
  if (done == 0 && message.code == MPI_SUCCESS) {
    message.stage.store(stage, std::memory_order_release);
    return HostProgress::pending;
  }
  if (stage == Stage::watched) {
    const std::size_t sent = received_bytes(message.status);
    if (message.code != MPI_SUCCESS || sent > message.capacity ||
        (sent == transport::ticket_bytes && shows_secret(message))) {
      message.request = MPI_REQUEST_NULL;
      const LockUnlessHeld lock;
      hand_to_receive(request);
      return HostProgress::has_operation;
    }
    if (message.first_byte != message.start && sent > 0) std::memcpy(message.start, message.first_byte, sent);
  }
  message.stage.store(Stage::ended, std::memory_order_relaxed);
  return HostProgress::ended;
}

void make_operation_of(Request& request) {
  HostMessage& message = request.message;
  const Stage stage = hold(message);
  if (stage == Stage::none) return;
  if (stage == Stage::watched) return hand_to_receive(request);
  request.operation = stage == Stage::sending ? make_operation(host_request, message.request)
                                              : make_operation(ended_with, message.status);
  if (message.code != MPI_SUCCESS) request.operation->fail(host_error(message.code));
  message.stage = Stage::none;
}

// Senders on this node count their tickets, so without any there is nothing to look for.
void watch_host_messages() {
  static unsigned rounds = 0;
  static std::size_t next = 0;
  const bool thorough = current_round == Round::thorough;
  if (thorough) watches_host_messages = false;
  if ((!thorough && !quiet() && ++rounds % tuning::rounds_per_host_poll != 0) || engine().closing ||
      !tickets_may_have_come())
    return;
  std::deque<Request>& all = engine().requests.all();
  for (std::size_t left = thorough ? all.size() : std::min(all.size(), tuning::receives_per_round); left > 0;
       --left) {
    Request& request = all[next = next + 1 < all.size() ? next + 1 : 0];
    Stage stage = request.message.stage.load(std::memory_order_relaxed);
    if (stage != Stage::watched || !request.message.stage.compare_exchange_strong(stage, Stage::held))
      continue;
    if (thorough) watches_host_messages = true;
    if (shows_secret(request.message)) {
      hand_to_receive(request);
      ++steps_taken;
    } else {
      request.message.stage.store(Stage::watched, std::memory_order_release);
    }
  }
}

}  // namespace ferry::p2p
