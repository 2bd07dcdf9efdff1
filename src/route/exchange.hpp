#pragma once
#include <deque>
#include <unordered_map>

#include "route/transfer.hpp"

namespace ferry::route {

// Runs every transfer of this process. Not thread-safe.
class Exchange {
 public:
  using Handle = std::shared_ptr<Transfer>;

  explicit Exchange(const Job& job) : links_(job) {}
  void close() { links_.channel.close(); }
  Links& links() { return links_; }

  // The caller sends the transfer's ticket, or else withdraws it.
  Handle offer(int peer, layout::Buffer buffer, gpu::StreamDependency gate);
  void withdraw(Transfer& transfer) { finish(transfer); }
  // Takes as much of the ticket's payload as the buffer holds. The sender always gets an answer.
  Handle claim(const Ticket& ticket, int tag, layout::Buffer buffer, gpu::StreamDependency gate);

  // One round of everything that can move. Returns whether anything did.
  bool advance();
  bool idle() const { return transfers_.empty() && !links_.channel.sending(); }
  // Whether anything is under way but sends that no receive has matched.
  bool moving() const;

  // Tells peers which mapped allocations have been freed, and returns the mappings that they
  // have told this rank to close.
  std::vector<gpu::Imports::Handle> sweep(bool in_pause);
  bool has_mappings() const { return !links_.exports.empty() || !links_.imports.empty(); }

 private:
  Handle enroll(bool sending, int peer, layout::Buffer buffer, gpu::StreamDependency gate);
  void hear(int peer, const Note& note, Reader& body);
  void hear_about(Transfer& transfer, const Note& note, Reader& body);
  Next step(Transfer& transfer);
  Next accept(Transfer& transfer);
  std::unique_ptr<Leg> leg_for(Transfer& transfer);
  void retreat(Transfer& transfer, bool lasting);
  template <class Work>
  Next guarded(Transfer& transfer, const Work& work);
  void schedule(const Handle& transfer, Next next);
  void finish(Transfer& transfer);

  Links links_;
  std::uint64_t last_id_ = 0;
  std::unordered_map<std::uint64_t, Handle, std::hash<std::uint64_t>, std::equal_to<>,
                     RecyclingAllocator<std::pair<const std::uint64_t, Handle>>>
      transfers_;
  // Transfers that wait for a note are in neither queue, so thousands of them cost nothing.
  std::deque<Handle> runnable_;
  std::deque<Handle> short_of_room_;
};

}  // namespace ferry::route
