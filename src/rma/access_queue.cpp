#include "rma/access_queue.hpp"

#include "rma/synchronization.hpp"
#include "rma/window.hpp"
#include "support/settings.hpp"

namespace ferry::rma {
namespace {

constinit std::atomic<int> queued_accesses{0};

// What the streams held at the call has finished, and later work is none of the call's business.
class FollowingNoStream : Immovable {
 public:
  ~FollowingNoStream() { gpu::follow_stream(before_); }

 private:
  void* before_ = gpu::follow_stream(gpu::no_stream);
};

// Null if it is over. Only under a lock can earlier calls be completed, to free their copies.
std::shared_ptr<StagedAccess> stage(const Access& access, MPI_Request* host_request) {
  const FollowingNoStream following;
  Window& window = window_for(access.window);
  if (window.epochs.holds_lock(access.rank)) {
    if (access_in_chunks(access)) return nullptr;
    if (window.staged_bytes + access.bytes() > settings().pinned_pool / tuning::pool_share_of_staged_rma)
      complete_staged(access.window);
  }
  auto staged = std::make_shared<StagedAccess>(access, host_request);
  window.keep(staged);
  return staged;
}

}  // namespace

class AccessQueue::Call final : public Operation {
 public:
  Call(const Access& access, AccessQueue& queue) : access_(access) {
    for (const datatype::Data* data : {&access.origin, &access.compare, &access.result}) {
      if (!data->touches_gpu()) continue;
      layout::Buffer buffer = data->locate();
      follow(buffer, true);
      on_gpu_ = true;
    }
    if (access.has_request) run(finish(queue));
  }

  void keep_types() {
    for (datatype::Data* data : {&access_.origin, &access_.compare, &access_.result, &access_.target})
      *data = kept_.emplace_back(*data).get();
  }

  // A failure is kept.
  void launch() {
    attempt([&] {
      if (on_gpu_) {
        staged_ = stage(access_, &host_request_);
      } else {
        pass_on(unlocked([&] { return access_.host_call(access_, &host_request_); }));
      }
    });
    launched_ = true;
  }

  bool is_launched() const { return launched_; }
  bool has_request() const { return access_.has_request; }

 private:
  // The window cannot be freed while this is in its queue.
  Task<> finish(AccessQueue& queue) {
    co_await Until([&] {
      if (!launched_ && !in_round()) queue.launch_ready();
      return launched_;
    });
    co_await end_of(host_request_);
    if (failed() || !staged_) co_return;
    co_await Until([&] { return staged_->poll() == State::complete; });
    fail(staged_->error());
  }

  Access access_;
  std::vector<datatype::KeptData> kept_;
  bool on_gpu_ = false, launched_ = false;
  MPI_Request host_request_ = MPI_REQUEST_NULL;
  std::shared_ptr<StagedAccess> staged_;
};

bool any_queued_accesses() { return queued_accesses.load(std::memory_order_acquire) > 0; }

std::shared_ptr<Operation> AccessQueue::submit(const Access& access) {
  auto call = std::make_shared<Call>(access, *this);
  if (call->streams_passed() && (empty() || !access.is_atomic())) {
    call->launch();
    call->throw_if_failed();
  } else {
    call->keep_types();
    queued_.push_back(call);
    ++queued_accesses;
  }
  return call;
}

void AccessQueue::launch_ready() {
  if (launcher_ != std::thread::id()) return;
  launcher_ = std::this_thread::get_id();
  for (; !empty() && queued_.front()->streams_passed(); queued_.pop_front(), --queued_accesses) {
    Call& call = *queued_.front();
    call.launch();
    if (!error_ && !call.has_request()) error_ = call.error();
  }
  launcher_ = {};
}

// The launcher itself comes here only in an error handler.
void AccessQueue::drain() {
  if (!empty() && launcher_ != std::this_thread::get_id()) {
    drive([this, last = queued_.back()] {
      launch_ready();
      return last->is_launched();
    });
  }
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

}  // namespace ferry::rma
