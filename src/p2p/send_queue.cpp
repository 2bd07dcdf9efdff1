#include "p2p/send_queue.hpp"

#include <list>

namespace ferry::p2p {
namespace {

struct SendQueue {
  SendQueue(const Envelope& peer, Communicator& on) : to(peer), communicator(&on) {}

  Envelope to;
  Communicator* communicator;
  Obligation obligation;
  std::deque<Send*, RecyclingAllocator<Send*>> sends;
};
using SendQueues = std::list<SendQueue, RecyclingAllocator<SendQueue>>;
auto* const send_queues = new SendQueues;

SendQueues::iterator queue_for(const Envelope& to) {
  return std::ranges::find_if(*send_queues, [&](const SendQueue& each) {
    return each.to.comm == to.comm && each.to.rank == to.rank;
  });
}

Task<> drain(SendQueues::iterator queue) {
  co_await mpi_thread();
  auto& sends = queue->sends;
  std::size_t copying = 0;
  co_await Until([&] {
    while (copying < sends.size() && sends[copying]->start_copy()) ++copying;
    for (unsigned left = compat::most_sends_without_progress;
         left > 0 && copying > 0 && sends.front()->post(); --left) {
      sends.pop_front();
      --copying;
      ++steps_taken;
    }
    return sends.empty();
  });
  --queue->communicator->send_queues;
  --send_queue_count;
  send_queues->erase(queue);
}

// What has been started since the last round.
struct Burst {
  std::uint64_t round = 0;
  unsigned sends = 0, transfers = 0;
  std::size_t bytes = 0;
};

Burst& current_burst() {
  static constinit Burst burst;
  if (burst.round != rounds_made()) burst = {rounds_made()};
  return burst;
}

void let_host_mpi_progress() {
  transport::read_packets();
  advance();
}

}  // namespace

// A lone send starts at once. Those that follow it collect, to share a copy.
void queue_send(Send& send) {
  const bool lone = send_queues->empty() && !send.collects();
  auto queue = queue_for(send.envelope());
  const bool is_new = queue == send_queues->end();
  const bool is_posted = is_new && send.needs_no_copy() && send.post();
  if (is_new && !is_posted) {
    Communicator& communicator = Communicator::of(send.envelope().comm);
    queue = send_queues->emplace(queue, send.envelope(), communicator);
    ++communicator.send_queues;
    ++send_queue_count;
    queue->sends.push_back(&send);
    (lone ? spawn_now : spawn)(drain(queue));
  } else if (!is_new) {
    queue->sends.push_back(&send);
  }
  if (lone) submit_pending();
  note_send_started();
}

void note_send_started() {
  if (++current_burst().sends > compat::most_sends_without_progress) let_host_mpi_progress();
}

bool is_send_queued_for(const Envelope& to) { return queue_for(to) != send_queues->end(); }

void finish_queued_sends() {
  const Lock lock;
  drive([] { return !any_send_queued(); });
}

void note_transfer_started(std::size_t bytes) {
  Burst& burst = current_burst();
  burst.bytes += bytes;
  if (++burst.transfers >= tuning::transfers_per_burst && burst.bytes >= tuning::bytes_per_burst)
    let_host_mpi_progress();
}

}  // namespace ferry::p2p
