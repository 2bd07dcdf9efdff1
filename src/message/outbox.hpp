#pragma once
#include <algorithm>
#include <deque>

#include "message/communicator.hpp"

namespace ferry::message {

// A send that the host MPI has not been given yet. Neither call blocks or throws.
class Outgoing {
 public:
  // Starts copying the payload to the host. False if it must wait for the default stream.
  virtual bool prepare() noexcept = 0;
  // Hands the send to the host MPI. False if the copy has not finished.
  virtual bool post() noexcept = 0;
  virtual const Envelope& envelope() const = 0;

 protected:
  ~Outgoing() = default;
};

// Lets a non-blocking send return before its download has finished, and a burst of them share
// one. Sends leave in the order they came, which is the order that MPI must match them in.
class Outbox {
 public:
  // Open MPI slows down quadratically once sends back up, so it must make progress in between.
  static constexpr std::size_t most_per_round = 64;

  void add(Outgoing& send) { sends_.push_back(&send); }
  bool empty() const { return sends_.empty(); }
  bool holds_any_for(const Envelope& to) const {
    return std::ranges::any_of(sends_, [&](const Outgoing* send) {
      return send->envelope().comm == to.comm && send->envelope().rank == to.rank;
    });
  }

  // Returns whether any send left.
  bool advance() {
    while (prepared_ < sends_.size() && sends_[prepared_]->prepare()) ++prepared_;
    const std::size_t before = prepared_;
    for (; prepared_ > 0 && before - prepared_ < most_per_round && sends_.front()->post(); --prepared_)
      sends_.pop_front();
    return prepared_ != before;
  }

 private:
  std::deque<Outgoing*> sends_;
  std::size_t prepared_ = 0;
};

}  // namespace ferry::message
