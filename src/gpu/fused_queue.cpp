#include "gpu/fused_queue.hpp"

#include <algorithm>
#include <functional>

#include "gpu/context.hpp"
#include "gpu/node_gpu_table.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {

bool FusedQueue::is_concurrent() const { return sharing_of(context_.gpu()) == Sharing::concurrent; }

// Other threads find no lanes until all are made. What the GPU has been given is kept for the next try.
bool FusedQueue::prepare() noexcept try {
  constexpr std::size_t count = tuning::fused_lanes;
  if (!context_.kernels_reach_pinned_memory()) return true;
  if (words_.bytes() == 0) words_ = Mapping(round_up(count * sizeof(LaneWords), page_bytes()));
  BlockingScope(context_)->pin(words_.start(), words_.bytes());
  if (!admissions_) admissions_ = context_.pool().take(count * sizeof(Admission));
  if (!admissions_ || !context_.kernels().available()) return false;
  BatchedStream& upload = context_.stream(Traffic::upload);
  BatchedStream& download = context_.stream(Traffic::download);
  if (!upload.has_own_stream() || !download.has_own_stream()) return false;
  while (streams_.size() < count) streams_.push_back(BlockingScope(context_)->create_stream(true));
  std::vector<std::unique_ptr<FusedLane>> lanes;
  lanes.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    lanes.push_back(std::make_unique<FusedLane>(
        FusedLane::Resources{&context_, streams_[i], &upload, &download,
                             reinterpret_cast<LaneWords*>(pointer_to(words_.start())) + i,
                             admissions_.start() + i * sizeof(Admission)}));
  }
  lanes_.swap(lanes);
  any_prepared = true;
  return true;
} catch (...) {
  return false;  // the other routes meet the same failure, and tell of it
}

bool FusedQueue::is_held_up() const { return std::ranges::any_of(lanes_, &FusedLane::is_held_up); }

bool FusedQueue::accepts(Order order) {
  Batch& batch = batch_for(order);
  return !lanes_.empty() && is_concurrent() && !batch.backoff.lasts() &&
         batch.copies.size() < tuning::most_queued_fused_copies && !is_held_up();
}

void FusedQueue::add(FusedCopy& copy, Order order, std::uint64_t mark) {
  if (!listed_) busy_fused_queues->push_back(this);
  listed_ = true;
  batch_for(order).copies.push_back(&copy);
  copy.queue_ = this;
  copy.mark_ = mark;
  copy.state_ = FusedCopy::State::queued;
}

void FusedQueue::remove(FusedCopy& copy) {
  for (Batch& batch : batches_) std::erase(batch.copies, &copy);
  copy.state_ = FusedCopy::State::undone;
}

// Blocks start in their order, so those that wait come last.
void FusedQueue::launch(Batch& batch, FusedLane& lane, bool may_wait) noexcept {
  auto& copies = batch.copies;
  const auto waiting = std::ranges::partition(copies, std::not_fn(&FusedCopy::waits));
  const std::span<FusedCopy* const> wanted(copies.begin(), may_wait ? copies.end() : waiting.begin());
  if (wanted.empty()) return;
  copies.erase(copies.begin(), copies.begin() + narrow<std::ptrdiff_t>(lane.launch(wanted, batch.backoff)));
}

// Copies that wait leave a lane free for the others.
void FusedQueue::launch() noexcept {
  for (Batch& batch : batches_) {
    for (auto lane = lanes_.begin(); lane != lanes_.end() && !batch.copies.empty(); ++lane) {
      if ((*lane)->idle())
        launch(batch, **lane,
               std::ranges::count_if(lanes_, &FusedLane::has_waiting_copies) + 1 < std::ssize(lanes_));
    }
    while (!batch.copies.empty() && is_held_up()) remove(*batch.copies.back());
  }
}

bool FusedQueue::poll() noexcept {
  listed_ = std::ranges::any_of(batches_, [](const Batch& batch) { return !batch.copies.empty(); });
  for (const auto& lane : lanes_) {
    lane->poll();
    listed_ = listed_ || lane->busy();
  }
  publish_no_room(listed_ && is_held_up());
  return listed_;
}

void FusedQueue::stop_waiting() {
  for (Batch& batch : batches_) {
    std::erase_if(batch.copies, [](FusedCopy* copy) {
      if (copy->waits()) copy->state_ = FusedCopy::State::undone;
      return copy->waits();
    });
  }
  for (const auto& lane : lanes_) {
    if (lane->busy()) lane->stop_waiting();
  }
}

}  // namespace ferry::gpu
