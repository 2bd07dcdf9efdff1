#pragma once
#include <atomic>
#include <mutex>

#include "message/arrivals.hpp"
#include "message/helper.hpp"
#include "message/outbox.hpp"
#include "message/requests.hpp"
#include "message/watchlist.hpp"
#include "route/exchange.hpp"

namespace ferry::message {

// Work of a higher layer's that the engine moves on with each round, until it is over.
class Chore {
 public:
  // Returns whether anything moved.
  virtual bool advance() noexcept = 0;
  virtual bool over() const = 0;

 protected:
  ~Chore() = default;
};

// Everything in flight in this process, under one lock. The lock also guards the pools and lanes
// of the layers below. It is recursive because the host MPI may call back into the
// application, which may call MPI.
class Engine {
 public:
  using Lock = EngineLock;

  explicit Engine(const route::Job& job);
  // Call under the lock, when a solitary job has been replaced in place. Requests stay in flight.
  void follow_job();
  // Only then do messages take tickets, so every peer's job must be in place.
  void start_helper(Helper& helper);
  // Says that the program may be inside MPI on several threads at once.
  void expect_user_threads() { user_threads_ = true; }
  // From here on no message takes a ticket.
  void stop_helper();
  // Completes what freed requests left in flight. It is collective: a rank without an engine joins
  // `closing_barriers` non-blocking barriers on the job's communicator.
  void close();
  static constexpr int closing_barriers = 2;
  // In place of `close`, when sessions stay open. Tickets that are under way are still answered,
  // but none is sent any more, since a peer may end its engine and start a solitary one.
  void outlive_world();
  bool has_outlived_world() const { return outlived_world_; }
  // Ends an engine that is solitary or has outlived the world. It is not collective.
  void close_alone();

  // One round of progress. Both return whether anything moved.
  bool advance();
  // Also hears from peers when nothing is in flight, and looks at every posted receive.
  bool advance_thoroughly();
  bool has_work() const;

  // The rest of this block needs no lock.
  // Whether a call may block in the host MPI without delaying a GPU message.
  bool quiet() const { return !busy_.load(std::memory_order_relaxed); }
  // Whether a receive may, too: no probe has taken its message, and none can while it waits.
  bool may_block_in_receive() const {
    return quiet() && !user_threads_ && !has_arrivals_.load(std::memory_order_relaxed);
  }
  // Changes whenever a thread drives the engine.
  std::uint64_t activity() const { return rounds_.load(std::memory_order_relaxed); }
  // Call before blocking in the host MPI.
  void hand_over();
  // Any call may be how the program learns that a freed receive has been matched, and MPI would
  // have filled its buffer by then.
  bool has_freed_receives() const { return requests_.has_detached_receives(); }
  void settle_freed_receives();
  bool user_threads() const { return user_threads_; }
  const route::Job& job() const { return job_; }

  bool has_helper() const { return helper_ != nullptr; }
  // For a message that may take a ticket. It lets a burst of them overlap with its own transfers.
  void note_start(std::size_t bytes);
  // For any send that goes through the outbox.
  void note_send();
  // For the helper to call several times a second, even while there is no work.
  void (*patrol)() = nullptr;
  void adopt(std::shared_ptr<Chore> chore);
  route::Exchange& exchange() { return exchange_; }
  Outbox& outbox() { return outbox_; }
  Watchlist& watchlist() { return watchlist_; }
  Arrivals& arrivals() { return arrivals_; }
  Requests& requests() { return requests_; }
  // While there are any, blocking calls are polled.
  void count_gpu_receives(int change) { gpu_receives_ += change; }
  // While there are any, a peer may write at any time, and the helper stays awake to hear it.
  void count_listeners(int change) { listeners_ += change; }

 private:
  friend class EngineLock;
  bool round(std::size_t receives_to_scan, bool always_listen) noexcept;
  bool do_chores();
  void pass_barrier(Lock& lock);
  bool transfers_pending() const { return !outbox_.empty() || !exchange_.idle() || !chores_.empty(); }

  const route::Job& job_;
  Helper* helper_ = nullptr;
  std::atomic<bool> user_threads_{false};
  std::recursive_mutex mutex_;
  std::atomic<int> contenders_{0};
  std::atomic<std::uint64_t> turns_{0};  // how often a contender has got the lock
  std::atomic<bool> busy_{false};
  std::atomic<bool> has_arrivals_{false};
  std::atomic<std::uint64_t> rounds_{0};
  bool in_round_ = false;
  bool closing_ = false, outlived_world_ = false;
  bool has_mappings_ = false;
  unsigned starts_since_round_ = 0, sends_since_round_ = 0;
  std::size_t bytes_since_round_ = 0;
  int gpu_receives_ = 0, listeners_ = 0;

  route::Exchange exchange_;
  Outbox outbox_;
  Watchlist watchlist_;
  Arrivals arrivals_;
  Requests requests_;
  std::vector<std::shared_ptr<Chore>> chores_;
};

class EngineLock {
 public:
  explicit EngineLock(Engine& engine) : engine_(engine) { acquire(); }
  EngineLock(const EngineLock&) = delete;
  EngineLock& operator=(const EngineLock&) = delete;
  ~EngineLock() { release(); }

  // Drives the engine until `done()`, which runs under the lock. Other threads get their turns.
  template <class Done>
  void drive(const Done& done) {
    for (unsigned idle = 0; !done();) {
      idle = engine_.advance() ? 0 : idle + 1;
      if (idle > spins_before_yield || engine_.contenders_.load(std::memory_order_relaxed) > 0) give_way();
    }
  }
  void complete(Operation& operation) {
    drive([&] { return operation.poll() == State::complete; });
  }

  // Runs a call of the host MPI's that may block, or call back into the application.
  template <class Call>
  int without(const Call& call) {
    release();
    const std::unique_ptr<EngineLock, void (*)(EngineLock*)> again(this,
                                                                   [](EngineLock* lock) { lock->acquire(); });
    return call();
  }

 private:
  static constexpr unsigned spins_before_yield = 256;
  void acquire();
  void release();
  void give_way();
  Engine& engine_;
};

// Null unless MPI is running in a process that has a GPU driver.
inline std::atomic<Engine*> running_engine{nullptr};
inline Engine& engine() { return *running_engine.load(std::memory_order_relaxed); }

}  // namespace ferry::message
