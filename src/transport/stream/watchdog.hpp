// Keeps the ends that streams use, and ends a stream's wait that can never succeed. It has a thread of its
// own, which takes no other lock and makes no driver call, since any other thread may be held up by that very
// wait.
#pragma once
#include "runtime/node.hpp"
#include "transport/stream/slot.hpp"

namespace ferry::transport {

// These need no lock.
// Takes ends whose jobs have been launched. A graph's are kept until `gone` is set, and others until they
// end.
void watch_slots(std::vector<SlotEndPtr>& ends, const std::shared_ptr<std::atomic<bool>>& gone);
// Takes ends whose launch has failed, perhaps in part. They are never released.
void abandon_slots(std::vector<SlotEndPtr>& ends, const std::exception_ptr& failure);
// Releases those that have ended. Returns whether any are left that are no graph's.
bool release_ended_slots();

// Fails the ends on a GPU that has failed. It needs the lock.
void check_gpus_of_slots();
// The node whose ranks it asks after; null once MPI has ended.
void set_watched_node(const Node* node);

}  // namespace ferry::transport
