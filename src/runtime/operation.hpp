#pragma once
#include <memory>

#include "runtime/operation_context.hpp"

namespace ferry {

enum class State { with_mpi, with_ferry, complete };

// Something in flight that the user waits for. Make, poll and destroy it under the lock, and destroy it only
// before it starts or once it is complete.
class Operation : public OperationContext, public Recycled {
 public:
  virtual ~Operation() = default;

  // Gives it the task that only the user's own Wait or Test polls, because the host MPI may call the user's
  // error handler from there.
  void run(Task<> task) { task_ = std::move(task); }
  // What a peer depends on goes on the progress list instead. `run`'s task begins once that has ended.
  Task<> in_background(Task<> task);

  bool is_in_background() const { return in_background_; }

  State poll() noexcept { return awaited_ != nullptr && !*awaited_ ? state() : resume(); }
  // The same for the user's own call, which it tells what it waits for.
  State poll_for_call() noexcept {
    const State now = poll();
    if (open_call != nullptr && now != State::complete) note_wait(now);
    return now;
  }
  void note_wait(State now) const noexcept;
  // For `run`'s task: awaits a flag that another task sets. Polls cost next to nothing meanwhile.
  auto flag(const bool& set) {
    return Until([this, &set] { return (awaited_ = set ? nullptr : &set) == nullptr; });
  }
  // Drives it to its end, and throws its error.
  int wait(MPI_Status* user_status = MPI_STATUS_IGNORE);
  void give_status(MPI_Status* user_status) const { copy_status(status, user_status); }

  // A thread is about to block until it is complete, so its copies may be launched ahead of their data.
  virtual void anticipate() {}
  virtual void cancel() {}
  virtual bool is_receive() const { return false; }
  virtual bool uses_gpu() const { return record.is_running(); }
  // A literal, or null if none has been chosen.
  virtual const char* route_so_far() const {
    return entry.why != nullptr ? name_of(entry.route).data() : nullptr;
  }

  MPI_Status status = empty_status();
  Record record;  // it gets `entry` on completion, if it was started
  // The host MPI moves it only while it is polled, though a peer may depend on it.
  bool needs_polling = false;

 private:
  State resume() noexcept;
  State state() const { return waits_for_mpi ? State::with_mpi : State::with_ferry; }
  Task<> finish_in_background(Task<> task);

  Task<> task_;
  const bool* awaited_ = nullptr;
  bool in_background_ = false, polling_ = false, complete_ = false;
};

// An operation whose task is `body(operation, arguments...)`.
template <class Body, class... Arguments>
std::unique_ptr<Operation> make_operation(const Body& body, Arguments&&... arguments) {
  auto operation = std::make_unique<Operation>();
  operation->run(body(*operation, std::forward<Arguments>(arguments)...));
  return operation;
}

// The body for a request of the host MPI's that needs nothing from Ferry.
Task<> host_request(Operation& operation, MPI_Request request);

}  // namespace ferry
