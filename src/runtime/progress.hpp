// The progress list: every task that must move whether or not the user waits for it. Any thread that is
// inside Ferry polls it, and the helper thread does when none is. All here needs the lock, unless it says
// not.
#pragma once
#include <atomic>

#include "compat/threads.hpp"
#include "gpu/fused_queue.hpp"
#include "runtime/doorbell.hpp"
#include "runtime/task.hpp"
#include "support/lock.hpp"
#include "support/log.hpp"
#include "support/tuning.hpp"

namespace ferry {

// Puts a task on the list. While any is there, blocking calls are polled.
void spawn(Task<> task);
// The same, and polls it at once.
void spawn_now(Task<> task);
// `co_await mpi_thread()` goes on in a thread that may call the host MPI, and only those poll the task after
// it.
bool keep_to_mpi_threads();
inline auto mpi_thread() {
  return once([] { return keep_to_mpi_threads(); });
}
void wake_tasks_that_call_mpi();
// For what has to be looked at in every round, for as long as the engine lasts. One thread runs it at a time.
void add_service(void (*look)());
// Destroys the tasks that are left, and forgets the services.
void clear_progress_list();

// How far services look. The helper makes a `patrol` while nothing is in flight, and must then make no MPI
// call without cause. In a `thorough` round they look at everything. One `inside_host_mpi` must not enter
// that MPI's files or windows, since it may be in the middle of a call on them.
enum class Round { normal, patrol, thorough, inside_host_mpi };
[[gnu::tls_model("initial-exec")]] inline thread_local constinit Round current_round = Round::normal;

// One round. Returns whether anything moved.
bool advance(Round round = Round::normal) noexcept;
// One that the helper does not take for a thread that is driving.
void advance_unseen() noexcept;
// Whether this thread is in the middle of one. Needs no lock.
bool in_round();
// Work collects, so that copies share a batch and control messages a packet, until this starts it.
void submit_pending() noexcept;
inline void (*flush_control_messages)() = nullptr;

// For work whose errors have nobody to go to.
template <class Work>
void complaining(const Work& work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    say_once("progress", error.what());
  } catch (...) {
    return;  // an error of the host MPI's, which a handler has seen
  }
}

// Makes rounds until `done()`. Other threads get the lock in between.
template <class Done>
void drive(const Done& done) {
  std::optional<gpu::BlockedInMpi> blocked(std::in_place);
  for (unsigned idle = 0; !done();) {
    idle = advance() ? 0 : idle + 1;
    if (idle > tuning::idle_rounds_before_yield || Lock::contended()) Lock::yield();
  }
  blocked.reset();
  submit_pending();
}

// Runs a task to its end in this thread.
template <class T>
T drive_task(Task<T> task) {
  drive([&] { return task.poll(); });
  return task.result();
}

// Counts what, beside the tasks, keeps blocking calls polled: a GPU receive, or a window's GPU memory.
void count_urgent(int change);
// Counts what a peer may act on at any time: any receive, or a window.
void count_watched(int change);
// Set by the last thorough round, if it met receives that are not counted.
inline bool watches_host_messages = false;
// Both counts, and the tasks.
int work_count();
inline bool has_work() { return work_count() > 0 || watches_host_messages; }
// Of those that the helper can run.
bool has_polled_tasks();
bool has_parked_tasks();

// The rest of this block needs no lock.
// Whether a call may block in the host MPI without delaying a GPU message. It then follows the sends that
// other threads have posted from the queue.
inline constinit std::atomic<int> urgent_count{0};
inline bool quiet() { return urgent_count.load(std::memory_order_acquire) == 0; }
// Changes with each round.
std::uint64_t rounds_made();
// Changes whenever either count grows.
std::uint64_t work_added();
// It costs a system call only after a long quiet.
inline constinit std::atomic<Doorbell*> helper_doorbell{nullptr};
inline void tell_helper(std::uint32_t news = Doorbell::work) {
  if (Doorbell* const doorbell = helper_doorbell.load(std::memory_order_acquire)) doorbell->tell(news);
}

struct ProgressEntry;

// Tasks that wait for something which another task or thread announces. They cost nothing meanwhile.
class WaitList : Immovable {
  struct Link {
    Link* previous = this;
    Link* next = this;
    ProgressEntry* entry = nullptr;
  };

 public:
  // Wakes the one that has waited longest. As each goes on, it wakes the next.
  void wake();

  // A task's place in the list, from its first `wait` until this is destroyed.
  class Place : Immovable {
   public:
    explicit Place(WaitList& list) : list_(list) {}
    ~Place();
    // Always false, to end a condition with.
    bool wait();

   private:
    WaitList& list_;
    Link link_;
  };

 private:
  Link head_;
};

}  // namespace ferry
