#pragma once
#include <exception>

#include "datatype/host_mpi.hpp"
#include "support/profile.hpp"
#include "support/recycling.hpp"

namespace ferry::message {

// `with_mpi` means that only the host MPI can take it further for now.
enum class State { with_mpi, with_ferry, complete };

// Something in flight that the user waits for. Make, poll and destroy it under the engine's lock,
// and destroy it only before it starts or once it is complete.
class Operation : public Recycled {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  // Never blocks. Only the user's own Wait or Test polls, because the host MPI may call the
  // user's error handler from here. What a peer depends on is done by the engine instead.
  State poll() noexcept {
    if (complete_) return State::complete;
    try {
      const State state = step();
      complete_ = state == State::complete;
      if (complete_ && !failure_ && entry_.bytes > 0) record_.finish(entry_);
      return state;
    } catch (...) {
      fail(std::current_exception());
      complete_ = true;
      return State::complete;
    }
  }
  // For the profile, which gets the entry when this completes.
  void account(const Record& record, const Entry& entry) {
    record_ = record;
    entry_ = entry;
  }

  virtual void cancel() {}
  virtual bool is_receive() const { return false; }
  // Whether the host MPI moves it only while it is polled, though a peer may depend on it.
  bool needs_polling() const { return needs_polling_; }

  const MPI_Status& status() const { return status_; }
  const std::exception_ptr& failure() const { return failure_; }
  // Leaves MPI_ERROR alone, as MPI's single-request calls do.
  void give_status(MPI_Status* status) const {
    if (status == MPI_STATUS_IGNORE) return;
    const int error = status->MPI_ERROR;
    *status = status_;
    status->MPI_ERROR = error;
  }

 protected:
  virtual State step() = 0;
  // The first failure is the one reported.
  void fail(const std::exception_ptr& failure) {
    if (!failure_) failure_ = failure;
  }
  MPI_Status status_ = empty_status();
  Record record_;
  Entry entry_;
  bool needs_polling_ = false;

 private:
  std::exception_ptr failure_;
  bool complete_ = false;
};

// A request of the host MPI's that needs nothing from Ferry.
class NativeOperation final : public Operation {
 public:
  explicit NativeOperation(MPI_Request request, bool needs_polling = false) : request_(request) {
    needs_polling_ = needs_polling;
  }
  void cancel() override {
    if (request_ != MPI_REQUEST_NULL) pass_on(PMPI_Cancel(&request_));
  }

 private:
  State step() override {
    int done = 0;
    pass_on(PMPI_Test(&request_, &done, &status_));
    return done != 0 ? State::complete : State::with_mpi;
  }
  MPI_Request request_;
};

}  // namespace ferry::message
