#include "p2p/host_message.hpp"

#include "p2p/receive.hpp"
#include "p2p/send_queue.hpp"

namespace ferry::p2p {
namespace {

using Stage = HostMessage::Stage;

bool shows_secret(const HostMessage& message) { return begins_with_secret(message.first_byte); }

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

// Others hold one only for a moment.
[[gnu::noinline]] Stage hold(HostMessage& message) {
  Stage stage = message.stage.load(std::memory_order_acquire);
  while (stage == Stage::held ||
         (stage == Stage::watched && !message.stage.compare_exchange_weak(stage, Stage::held))) {
    sched_yield();
    stage = message.stage.load(std::memory_order_acquire);
  }
  return stage;
}

[[gnu::noinline]] bool post_unless_probed(HostMessage& message, const Data& target, const Envelope& from) {
  const MatchingScope matching(from.comm);
  if (unexpected_queue().has_any_on(from.comm)) return false;
  post_in_host_mpi(message, target, from);
  return true;
}

bool post_host_send(Request& request, Mode mode, const Data& data, const Envelope& to) {
  if (any_send_queued_on(to.comm)) return false;
  pass_on(host_isend(mode, data, to, &request.message.request));
  request.message.code = MPI_SUCCESS;
  request.message.stage.store(Stage::sending, std::memory_order_relaxed);
  return true;
}

[[gnu::noinline]] void hand_over_ended(Request& request) {
  request.message.request = MPI_REQUEST_NULL;
  const LockUnlessHeld lock;
  hand_to_receive(request);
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
  const bool sees_all = thorough || all.size() <= tuning::receives_per_round;
  for (std::size_t left = sees_all ? all.size() : tuning::late_receives_per_round; left > 0; --left) {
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
