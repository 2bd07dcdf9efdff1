#include "gpu/fused_queue.hpp"

#include <algorithm>

#include "gpu/context.hpp"
#include "gpu/node_gpu_table.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {

bool FusedQueue::is_concurrent() const { return sharing_of(context_.gpu()) == Sharing::concurrent; }

bool FusedQueue::needs_preparing() const {
  return !prepared_ && settings().kernel_wait.count() > 0 && is_concurrent();
}

// Other threads find no lanes until all are made. What the GPU may have been given is kept after a failure
// too.
void FusedQueue::prepare() noexcept try {
  constexpr std::size_t count = 1 + tuning::fused_lanes;
  if (std::exchange(prepared_, true) || !context_.kernels_reach_pinned_memory()) return;
  words_ = Mapping(round_up(count * sizeof(LaneWords), 4 * KiB));
  BlockingScope(context_)->pin(words_.start(), words_.bytes());
  admissions_ = context_.pool().take(count * sizeof(Admission));
  if (!admissions_ || !context_.kernels().available()) return;
  BatchedStream& upload = context_.stream(Traffic::upload);
  BatchedStream& download = context_.stream(Traffic::download);
  std::deque<FusedLane> lanes;
  for (std::size_t i = 0; i < count; ++i) {
    StreamHandle* const stream = i == 0 ? legacy_stream() : BlockingScope(context_)->create_stream(true);
    lanes.emplace_back(FusedLane::Resources{&context_, stream, &upload, &download,
                                            reinterpret_cast<LaneWords*>(pointer_to(words_.start())) + i,
                                            admissions_.start() + i * sizeof(Admission)});
  }
  lanes_.swap(lanes);
} catch (...) {
  return;  // the other routes meet the same failure, and tell of it
}

bool FusedQueue::accepts(bool ordered) {
  if (lanes_.empty() || !is_concurrent()) return false;
  if (ordered)
    return lanes_.front().idle() && !lanes_.front().backs_off() &&
           ordered_.size() < FewFusedJobs::most_cursors;
  return unordered_.size() < tuning::most_queued_fused_copies &&
         std::none_of(lanes_.begin() + 1, lanes_.end(), std::mem_fn(&FusedLane::backs_off));
}

void FusedQueue::add(FusedCopy& copy, bool ordered) {
  if (!listed_) busy_fused_queues->push_back(this);
  listed_ = true;
  (ordered ? ordered_ : unordered_).push_back(&copy);
  copy.queue_ = this;
  copy.state_ = FusedCopy::State::queued;
}

void FusedQueue::remove(FusedCopy& copy) {
  std::erase(ordered_, &copy);
  std::erase(unordered_, &copy);
  copy.state_ = FusedCopy::State::undone;
}

// Blocks start in their order, so those that wait come last. They also leave a lane free for the others.
void FusedQueue::launch() noexcept {
  const auto others_first = [](Copies& copies) {
    return std::ranges::partition(copies, std::not_fn(&FusedCopy::waits)).begin() - copies.begin();
  };
  const auto launch_on = [](FusedLane& lane, Copies& copies, std::ptrdiff_t count) {
    const std::size_t taken = count > 0 ? lane.launch({copies.begin(), copies.begin() + count}) : 0;
    copies.erase(copies.begin(), copies.begin() + narrow<std::ptrdiff_t>(taken));
  };
  others_first(ordered_);
  launch_on(lanes_.front(), ordered_, std::ssize(ordered_));
  const std::ranges::subrange own(lanes_.begin() + 1, lanes_.end());
  for (FusedLane& lane : own) {
    if (unordered_.empty()) return;
    if (!lane.idle()) continue;
    const std::ptrdiff_t not_waiting = others_first(unordered_);
    const bool is_last = std::ranges::count_if(own, &FusedLane::has_waiting_copies) + 1 == std::ssize(own);
    launch_on(lane, unordered_, is_last ? not_waiting : std::ssize(unordered_));
  }
  while (!unordered_.empty() && std::ranges::any_of(own, &FusedLane::backs_off)) remove(*unordered_.back());
}

bool FusedQueue::poll() noexcept {
  listed_ = !ordered_.empty() || !unordered_.empty();
  for (FusedLane& lane : lanes_) {
    lane.poll();
    listed_ = listed_ || lane.busy();
  }
  return listed_;
}

void FusedQueue::stop_waiting() {
  for (Copies* copies : {&ordered_, &unordered_}) {
    std::erase_if(*copies, [](FusedCopy* copy) {
      if (copy->waits()) copy->state_ = FusedCopy::State::undone;
      return copy->waits();
    });
  }
  for (FusedLane& lane : lanes_) lane.stop_waiting();
}

}  // namespace ferry::gpu
