#pragma once
#include <atomic>
#include <memory>
#include <unordered_map>

#include "route/job.hpp"

namespace ferry::message {

// What Ferry knows of one of the user's communicators. It lives in an attribute of it.
class Communicator {
 public:
  explicit Communicator(MPI_Comm handle);

  // Both need the engine's lock. `of` raises the host MPI's error for a bad handle.
  static Communicator& of(MPI_Comm handle);
  static Communicator* if_known(MPI_Comm handle);

  MPI_Comm handle() const { return handle_; }
  // How many ranks a message can go to: the remote group's, for an intercommunicator.
  int peers() const { return peers_; }
  // A peer's rank in the job, or MPI_UNDEFINED if it is from another.
  int job_rank(int rank);

  // Returns true if requests still use the communicator. The last of them then frees it.
  bool postpone_free() { return freed_ = holders_ > 0; }

 private:
  friend class Hold;
  MPI_Comm handle_;
  bool inter_ = false;
  int peers_ = 1;
  std::unordered_map<int, int> job_ranks_;  // of the peers used so far
  int holders_ = 0;
  bool freed_ = false;
};

// Keeps a communicator usable after the user has freed it, as MPI does for pending requests.
class Hold {
 public:
  Hold() = default;
  explicit Hold(Communicator& communicator) : held_(&communicator) { ++held_->holders_; }
  Hold(Hold&& other) noexcept : held_(std::exchange(other.held_, nullptr)) {}
  Hold& operator=(Hold&& other) noexcept {
    std::swap(held_, other.held_);
    return *this;
  }
  ~Hold();

  MPI_Comm handle() const { return held_ != nullptr ? held_->handle() : MPI_COMM_NULL; }

 private:
  Communicator* held_ = nullptr;
};

// Communicators that the user has freed, and that the last Hold has left. Freeing runs the user's callbacks,
// so it waits for the end of a call. Neither needs the lock.
inline constinit std::atomic<bool> any_let_go{false};
void free_communicators_let_go();

// Whom a message goes to or comes from.
struct Envelope {
  int rank;
  int tag;
  MPI_Comm comm;
};

// Throws what the host MPI would, for messages that reach it later or not at all.
void check_envelope(const route::Job& job, const Envelope& envelope, bool receiving);

}  // namespace ferry::message
