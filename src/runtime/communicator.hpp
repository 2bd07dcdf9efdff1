#pragma once
#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/group.hpp"
#include "runtime/topic.hpp"

namespace ferry {

// What Ferry knows of one of the user's communicators. Making one costs no message and no communicator.
class Communicator {
 public:
  explicit Communicator(MPI_Comm handle) : handle_(handle) {}

  // These need no lock. `of` raises the host MPI's error for a bad handle.
  static Communicator& of(MPI_Comm handle);
  static Communicator* if_known(MPI_Comm handle);
  // Null if none has it. The result lasts while the lock is held.
  static Communicator* with_id(Topic id);
  static bool was_freed_lately(Topic id);
  // For one that the host MPI has just made. An `id` of 0 is left to `agree_on_id`.
  static void enter(MPI_Comm handle, Topic id);
  // For one that the host MPI is still making, and must not be asked about. `enter` follows if that succeeds.
  static void expect(MPI_Comm handle, Topic id);
  // Frees it in the host MPI with `native`, whose callbacks may still use it. Call it without the lock.
  static int free(MPI_Comm handle, const std::function<int()>& native);
  // When MPI_Init has replaced a solitary job. A rank that had no engine then knows none of its
  // communicators.
  static void forget_groups();
  // Before the host MPI ends.
  static void forget_all();

  MPI_Comm handle() const { return handle_; }
  struct Place {
    bool inter = false;
    int rank = 0, size = 1;
    int peers = 1;  // the remote group's size, on an intercommunicator
  };
  const Place& place() const { return place_; }
  // Returns true if requests still use the communicator. The last of them then frees it.
  bool postpone_free();

  // These two need the lock.
  const std::shared_ptr<Group>& group();
  // A peer's rank in the job, or MPI_UNDEFINED if it is from another.
  int job_rank(int peer) { return group()->job_rank(group()->member(peer)); }

  // The same on all its ranks, and on none that of another communicator. It is 0 unless they all run Ferry in
  // one job, and so can work together.
  Topic id() const { return id_; }
  // No other in this process has it, as its serial number or its id.
  Topic serial() const { return serial_; }
  // For one that had no parent to derive that from. Collective, and blocking; call it without the lock.
  void agree_on_id();
  // Each collective call on it takes the next number, on every rank, and with that a topic.
  std::uint64_t count_call() {
    calls_.store(calls() + 1, std::memory_order_release);
    return calls();
  }
  // Calls without an id are counted apart, as the ranks may not have seen the same ones.
  CallId name_call() { return id_ != 0 ? CallId{id_, count_call()} : CallId{0, ++calls_without_id_}; }
  // For one that the host MPI has refused, which the other ranks need not have made.
  void uncount_call() {
    id_ != 0 ? calls_.store(calls() - 1, std::memory_order_release) : void(--calls_without_id_);
  }
  std::uint64_t calls() const { return calls_.load(std::memory_order_acquire); }
  Topic next_topic() { return id_ == 0 ? 0 : subtopic(id_, count_call()); }

  // The number of a call that may have been counted, and whose way is yet to be chosen; see
  // coll/statements.hpp.
  std::atomic<std::uint64_t> deciding{0};

  // It is set before that call is counted; see transport/skip_detector.hpp.
  std::atomic<std::uint64_t> last_agreeing_call{0};
  std::atomic<std::uint64_t> last_unchecked_call{0};  // see transport/error_notices.hpp
  // How many partitioned requests have been made, by their direction, peer and tag. It needs the lock.
  std::map<std::array<int, 3>, std::uint64_t> partitioned_requests;

  // What the collectives keep, once they need to. It is set under the lock.
  std::shared_ptr<void> team_owner;
  std::atomic<void*> team{nullptr};
  // How long each kind of collective has had only host buffers. Only the thread that calls one uses it.
  struct HostStreak {
    std::uint32_t calls = 0, skips_left = 0;
    bool broken = false;  // by a call on this rank, or one that it has heard of
  };
  std::array<HostStreak, 12> host_streaks{};

  // The program has asserted that it passes no GPU buffer on it.
  std::atomic<bool> host_only{false};
  std::atomic<int> send_queues{0}, unexpected{0};
  // With threads, it keeps a probe from taking messages out of the host MPI while a receive is being posted.
  std::mutex matching;

 private:
  friend class CommunicatorRef;
  static constexpr int freed = 1 << 30;  // in `holders_`

  static Communicator* look_up(MPI_Comm handle);
  static Communicator& meet(MPI_Comm handle);
  void introduce();

  MPI_Comm handle_;
  Place place_;
  std::shared_ptr<Group> group_;
  std::atomic<Topic> id_{0};
  std::atomic<std::uint64_t> calls_{0};
  std::uint64_t calls_without_id_ = 0;
  static inline constinit std::atomic<Topic> last_serial{0};
  Topic serial_ = ++last_serial;
  bool may_get_id_ = false, expected_ = false;
  std::atomic<int> holders_{0};
  std::atomic<bool> being_freed_{false};
};

// Keeps a communicator usable after the user has freed it, as MPI does for pending requests. It needs no
// lock.
class CommunicatorRef {
 public:
  CommunicatorRef() = default;
  explicit CommunicatorRef(Communicator& communicator) : held_(&communicator) {
    if (handle() != MPI_COMM_WORLD) ++held_->holders_;
  }

  MPI_Comm handle() const { return held_ != nullptr ? held_->handle() : MPI_COMM_NULL; }

 private:
  struct Release {
    void operator()(Communicator* held) const {
      if (held->handle() != MPI_COMM_WORLD) release(held);
    }
  };
  static void release(Communicator* held);
  std::unique_ptr<Communicator, Release> held_;
};

// Whether the program has asserted that for any, so that there is a point in asking.
inline constinit std::atomic<bool> any_host_only{false};
inline bool is_host_only(MPI_Comm comm) {
  const Communicator* const known =
      any_host_only.load(std::memory_order_relaxed) ? Communicator::if_known(comm) : nullptr;
  return known != nullptr && known->host_only.load(std::memory_order_relaxed);
}

}  // namespace ferry
