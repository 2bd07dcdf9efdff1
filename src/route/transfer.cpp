#include "route/transfer.hpp"

namespace ferry::route {

bool Transfer::over(gpu::Completion& completion) {
  try {
    return completion.done();
  } catch (const Error&) {
    if (!failure) failure = std::current_exception();
    return true;
  }
}

void Transfer::note_peer_failure(const Note& heard) {
  if (heard.failed == 0 || failure) return;
  failure = std::make_exception_ptr(
      Error(Fault::peer, "the message failed at its other end, rank " + std::to_string(peer)));
}

void Transfer::mark_complete() {
  if (!std::exchange(complete, true) && !failure && bytes > 0)
    (sending ? counters.sent : counters.received)[route_of(method)].add();
}

}  // namespace ferry::route
