#pragma once
#include <algorithm>
#include <deque>
#include <list>

#include "message/communicator.hpp"
#include "support/recycling.hpp"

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
// one. Those to one rank of a communicator leave in the order they came, as MPI must match them.
class Outbox {
 public:
  // Open MPI slows down quadratically once sends back up, so it must make progress in between.
  static constexpr std::size_t most_per_round = 64;

  void add(Outgoing& send) {
    const auto queue =
        std::ranges::find_if(queues_, [&](const Queue& each) { return each.goes_to(send.envelope()); });
    (queue != queues_.end() ? *queue : queues_.emplace_back(send.envelope())).sends.push_back(&send);
  }
  bool empty() const { return queues_.empty(); }
  bool holds_any_for(const Envelope& to) const {
    return std::ranges::any_of(queues_, [&](const Queue& queue) { return queue.goes_to(to); });
  }

  // Returns whether any send left.
  bool advance() {
    if (queues_.empty()) return false;
    for (Queue& queue : queues_) {
      while (queue.prepared < queue.sends.size() && queue.sends[queue.prepared]->prepare()) ++queue.prepared;
    }
    std::size_t posted = 0;
    for (Queue& queue : queues_) {
      for (; queue.prepared > 0 && posted < most_per_round && queue.sends.front()->post();
           --queue.prepared, ++posted)
        queue.sends.pop_front();
    }
    queues_.remove_if([](const Queue& queue) { return queue.sends.empty(); });
    return posted > 0;
  }

 private:
  struct Queue {
    explicit Queue(const Envelope& envelope) : to(envelope) {}
    bool goes_to(const Envelope& other) const { return to.comm == other.comm && to.rank == other.rank; }

    Envelope to;
    std::deque<Outgoing*, RecyclingAllocator<Outgoing*>> sends;
    std::size_t prepared = 0;
  };

  std::list<Queue, RecyclingAllocator<Queue>> queues_;  // none is empty
};

}  // namespace ferry::message
