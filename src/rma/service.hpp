#pragma once
#include <climits>

#include "rma/directory.hpp"
#include "rma/epochs.hpp"
#include "rma/lock_queue.hpp"
#include "rma/protocol.hpp"
#include "runtime/group.hpp"
#include "runtime/sequencer.hpp"

namespace ferry::rma {

constexpr int every_rank = INT_MIN;

// Ferry's half of a window that has GPU memory on some rank, or may come to. It keeps track of this rank's
// operations, and carries out the commands that others send. The host MPI's window keeps the locks and the
// epochs. Everything here needs the lock.
class Service {
 public:
  Service(std::shared_ptr<Group> group, Topic topic, WindowKind kind, Epochs& epochs)
      : group_(std::move(group)), topic_(topic), directory_(kind), epochs_(epochs) {}

  // Both are collective. `memory` is this rank's, in a window that is not dynamic.
  void open(MPI_Comm comm, const RankInfo& own, const layout::Buffer& memory);
  void close();
  // Of all its ranks, or of some, which are sorted. It serves commands while it waits.
  void barrier(std::span<const int> some = {});

  // See polled_windows.hpp. A rank of such a window must not block in the host MPI's lock, whose holder may
  // be waiting for it. So it first takes one of Ferry's, on a target or on `every_rank`. A target has to
  // answer for that, so a window does without until `use_locks` or its first served memory.
  bool is_polled() const { return polling_.has_value(); }
  void use_locks() { uses_locks_ = true; }
  void lock(int target, bool exclusive);
  // It does nothing for one that this rank does not have.
  void unlock(int target);
  // Whether that rank tells its origins of MPI_Win_post.
  bool announces_post(int rank) const { return is_polled() || directory_.may_be_served(rank); }

  // Both return once every rank that needs to know of served memory does.
  void attach(const layout::Buffer& memory, MPI_Aint spare = 0);
  // Returns whether the memory was served.
  bool detach(Address start);

  // An operation's serial number. It waits while too many are in flight.
  std::uint64_t begin_operation(int target);
  // `error` is one that no request will report.
  void end_operation(std::uint64_t serial, const std::exception_ptr& error);
  bool has_one_operation() const { return in_flight_.size() == 1; }
  // Waits for the operations begun so far, and throws the first such error among them.
  void complete_operations(int target);

  void send(int to, MessageKind kind, std::span<const std::byte> body = {});
  Topic new_topic() { return subtopic(subtopic(topic_, narrow<std::uint64_t>(rank()) + 1), ++topics_made_); }

  int rank() const { return group_->me(); }
  Group& group() const { return *group_; }
  const Directory& directory() const { return directory_; }
  LocalRegions& regions() { return regions_; }
  const Epochs& epochs() const { return epochs_; }
  // Atomic calls leave for a target one at a time, and are carried out there one at a time.
  Sequencer& atomics_to(int target) { return atomics_to_[target]; }
  Sequencer& atomics_here() { return atomics_here_; }

 private:
  void hear(transport::ControlMessage& message);
  Task<> serve(transport::ControlMessage message);
  void count_served_parts(int change);
  void await_answers();
  void await_targets(const std::function<bool()>& done) const;

  std::shared_ptr<Group> group_;
  Topic topic_;
  Directory directory_;
  LocalRegions regions_;
  Epochs& epochs_;
  int served_parts_ = 0, answers_awaited_ = 0, commands_being_served_ = 0;
  std::uint64_t serials_ = 0, topics_made_ = 0;
  std::map<std::uint64_t, int> in_flight_;      // each one's target
  std::map<int, std::exception_ptr> failures_;  // by target
  std::unordered_map<int, Sequencer> atomics_to_;
  Sequencer atomics_here_;
  std::optional<PollingFromHostMpi> polling_;
  LockQueue lock_here_;
  std::set<int> locks_held_;
  bool uses_locks_ = false;
};

}  // namespace ferry::rma
