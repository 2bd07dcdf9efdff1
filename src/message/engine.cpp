#include "message/engine.hpp"

#include <sched.h>

#include "gpu/lane.hpp"

namespace ferry::message {

void EngineLock::acquire() {
  if (engine_.mutex_.try_lock()) return;
  ++engine_.contenders_;
  engine_.mutex_.lock();
  --engine_.contenders_;
  ++engine_.turns_;
}

void EngineLock::release() {
  Engine& e = engine_;
  e.busy_.store(e.gpu_receives_ > 0 || !e.outbox_.empty() || !e.exchange_.idle(), std::memory_order_relaxed);
  e.has_arrivals_.store(!e.arrivals_.empty(), std::memory_order_relaxed);
  if (e.helper_ != nullptr && e.has_work()) e.helper_->remind();
  e.mutex_.unlock();
}

// A mutex is not fair: without a pause, a polling thread would take it back every time.
void EngineLock::give_way() {
  constexpr int most_yields = 64;
  const std::uint64_t before = engine_.turns_.load(std::memory_order_relaxed);
  release();
  int yields = 0;
  do {
    sched_yield();
  } while (engine_.contenders_ > 0 && engine_.turns_.load(std::memory_order_relaxed) == before &&
           ++yields < most_yields);
  acquire();
}

Engine::Engine(const route::Job& job, Helper* helper, bool user_threads)
    : job_(job),
      helper_(helper),
      user_threads_(user_threads),
      exchange_(job),
      arrivals_(job),
      requests_(job) {}

bool Engine::has_work() const {
  return !outbox_.empty() || !exchange_.idle() || !watchlist_.empty() || requests_.has_detached();
}

bool Engine::advance() { return round(128, false); }

bool Engine::advance_thoroughly() { return round(SIZE_MAX, true); }

bool Engine::round(std::size_t receives_to_scan, bool always_listen) {
  rounds_.store(activity() + 1, std::memory_order_relaxed);
  bool moved = outbox_.advance();
  if (watchlist_.scan(receives_to_scan)) moved = true;
  if ((always_listen || !exchange_.idle()) && exchange_.advance()) moved = true;
  if (requests_.has_detached()) requests_.poll_detached();
  gpu::submit_lanes();
  return moved;
}

void Engine::hand_over() {
  if (quiet()) return;
  const Lock lock(*this);
  // This round must not look like a thread that is driving.
  const std::uint64_t before = activity();
  advance();
  rounds_.store(before, std::memory_order_relaxed);
  if (helper_ != nullptr && (!exchange_.idle() || !outbox_.empty())) helper_->wake();
}

void Engine::close(MPI_Request all_ranks_done) {
  Lock lock(*this);
  NativeOperation barrier(all_ranks_done);
  lock.complete(barrier);
  advance_thoroughly();
  lock.drive([&] { return outbox_.empty() && !exchange_.moving() && !requests_.detached_moving(); });
  exchange_.close();
  requests_.close();
}

}  // namespace ferry::message
