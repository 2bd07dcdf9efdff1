#include "message/engine.hpp"

#include <sched.h>

#include <algorithm>

#include "gpu/batched_stream.hpp"
#include "route/native.hpp"
#include "support/log.hpp"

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
  e.busy_.store(e.gpu_receives_ > 0 || e.transfers_pending(), std::memory_order_relaxed);
  e.has_arrivals_.store(!e.arrivals_.empty(), std::memory_order_relaxed);
  // A blocking call can make the first mapping, and leave no other work behind.
  const bool had_mappings = std::exchange(e.has_mappings_, e.exchange_.has_mappings());
  if (e.helper_ != nullptr && (e.has_work() || (e.has_mappings_ && !had_mappings))) e.helper_->remind();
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

Engine::Engine(const route::Job& job) : job_(job), exchange_(job), arrivals_(job), requests_(job) {}

// A solitary job has no transfers to lose.
void Engine::follow_job() {
  exchange_.close();
  std::destroy_at(&exchange_);
  std::construct_at(&exchange_, job_);
  requests_.outdate_handles();
}

void Engine::start_helper(Helper& helper) {
  const Lock lock(*this);
  helper_ = &helper;
  helper.serve(*this);
}

bool Engine::has_work() const {
  return transfers_pending() || !watchlist_.empty() || requests_.has_detached() || listeners_ > 0;
}

bool Engine::advance() { return round(128, false); }

bool Engine::advance_thoroughly() { return round(SIZE_MAX, true); }

// It never throws, because its callers hold operations that must not be destroyed in flight.
bool Engine::round(std::size_t receives_to_scan, bool always_listen) noexcept {
  if (std::exchange(in_round_, true)) return false;
  rounds_.store(activity() + 1, std::memory_order_relaxed);
  starts_since_round_ = sends_since_round_ = 0;
  bytes_since_round_ = 0;
  const route::ContextForHostMpi context;
  bool moved = outbox_.advance();
  try {
    if (!closing_ && watchlist_.scan(receives_to_scan)) moved = true;
    const bool listen = always_listen || listeners_ > 0 || !exchange_.idle() || !chores_.empty();
    if (listen && exchange_.advance()) moved = true;
    if (!chores_.empty() && do_chores()) moved = true;
    if (!closing_ && requests_.has_detached()) requests_.poll_detached();
  } catch (const std::exception& error) {
    say_once("progress", error.what());
  }
  gpu::submit_streams();
  in_round_ = false;
  return moved;
}

void Engine::adopt(std::shared_ptr<Chore> chore) {
  if (std::ranges::find(chores_, chore) == chores_.end()) chores_.push_back(std::move(chore));
  if (!in_round_) advance();
}

// A user's reduction operation may call MPI from inside a chore, and so add one.
bool Engine::do_chores() {
  bool moved = false;
  for (std::size_t i = 0; i < chores_.size(); ++i) moved |= chores_[i]->advance();
  std::erase_if(chores_, [](const auto& chore) { return chore->over(); });
  exchange_.links().channel.flush();
  return moved;
}

void Engine::note_start(std::size_t bytes) {
  constexpr unsigned starts_per_round = 16;
  constexpr std::size_t bytes_per_round = 4 * MiB;
  bytes_since_round_ += bytes;
  if (++starts_since_round_ < starts_per_round || bytes_since_round_ < bytes_per_round) return;
  // The first round lets the host MPI deliver tickets, and the second answers them.
  round(0, true);
  advance();
}

void Engine::note_send() {
  if (++sends_since_round_ == Outbox::most_per_round + 1) round(0, true);
}

void Engine::settle_freed_receives() {
  Lock lock(*this);
  if (!in_round_) lock.drive([&] { return !requests_.detached_receive_moving(); });
}

void Engine::stop_helper() {
  if (helper_ != nullptr) helper_->stop();
  Lock lock(*this);
  helper_ = nullptr;
  lock.drive([&] { return outbox_.empty(); });
}

void Engine::hand_over() {
  if (quiet()) return;
  const Lock lock(*this);
  // This round must not look like a thread that is driving.
  const std::uint64_t before = activity();
  advance();
  rounds_.store(before, std::memory_order_relaxed);
  if (helper_ != nullptr && transfers_pending()) helper_->wake();
}

void Engine::pass_barrier(Lock& lock) {
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(PMPI_Ibarrier(job_.control(), &request));
  NativeOperation all_here(request);
  lock.complete(all_here);
  advance_thoroughly();
  lock.drive([&] { return !exchange_.moving() && (closing_ || !requests_.detached_receive_moving()); });
}

// After the first barrier every ticket has been sent. A rank finishes the receives that it has, and answers
// no later ticket, before it enters the second. So after that none waits for this one.
void Engine::close() {
  Lock lock(*this);
  for (int barrier = 0; barrier < closing_barriers; ++barrier) {
    pass_barrier(lock);
    closing_ = true;
  }
  exchange_.close();
  requests_.close();
}

void Engine::outlive_world() {
  Lock lock(*this);
  outlived_world_ = true;
  for (int barrier = 0; barrier < closing_barriers; ++barrier) pass_barrier(lock);
}

// No barrier says that a freed send has been received, so this waits for it.
void Engine::close_alone() {
  Lock lock(*this);
  advance_thoroughly();
  lock.drive([&] {
    return !requests_.has_detached_sends() && !exchange_.moving() && !requests_.detached_receive_moving();
  });
  // What has just completed may hold the last claim on a communicator that the user has freed.
  advance();
  closing_ = true;
  exchange_.close();
  requests_.close();
}

}  // namespace ferry::message
