#include "runtime/operation.hpp"

namespace ferry {

Task<> Operation::in_background(Task<> task) {
  in_background_ = true;
  return finish_in_background(std::move(task));
}

// The task's frame goes first, since the operation may be destroyed as soon as the flag is down.
Task<> Operation::finish_in_background(Task<> task) {
  co_await once([&] { return task.poll(); });
  catching([&] { task.result(); });
  task = Task<>();
  in_background_ = false;
}

// The task may give up the lock, and another thread come here meanwhile.
State Operation::resume() noexcept {
  if (complete_) return State::complete;
  if (in_background_ || std::exchange(polling_, true)) return State::with_ferry;
  waits_for_mpi = false;
  const bool over = task_.poll();
  if (over) {
    catching([&] { task_.result(); });
    task_ = Task<>();
    if (entry.bytes > 0) attempt([&] { record.finish(entry); });
  }
  polling_ = false;
  complete_ = over;
  return over ? State::complete : state();
}

void Operation::note_wait(State now) const noexcept {
  if (now == State::with_mpi) note_peer_wait();
  if (uses_gpu()) open_call->uses_gpu = true;
  open_call->route = route_so_far();
}

int Operation::wait(MPI_Status* user_status) {
  anticipate();
  drive([&] { return poll_for_call() == State::complete; });
  gpu::prepare_after_wait();
  give_status(user_status);
  throw_if_failed();
  return MPI_SUCCESS;
}

Task<> host_request(Operation& operation, MPI_Request request) {
  co_await Until([&] { return operation.has_ended(request, &operation.status); });
}

}  // namespace ferry
