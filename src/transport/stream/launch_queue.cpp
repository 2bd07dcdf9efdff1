#include "transport/stream/launch_queue.hpp"

#include "layout/cursor.hpp"
#include "runtime/progress.hpp"
#include "support/counters.hpp"
#include "transport/stream/proxy.hpp"
#include "transport/stream/watchdog.hpp"

namespace ferry::transport {
namespace {

using gpu::SlotCopy;

struct QueuedReduction {
  gpu::ReduceJob job;
  std::vector<SlotCopy> operands;
};

// What is for one stream.
struct StreamBatch {
  // Runs a step, unless an earlier one has failed.
  template <class Step>
  void attempt(const Step& step) noexcept try {
    if (!failure) step();
  } catch (...) {
    failure = std::current_exception();
  }

  // Another thread may begin a capture at any time, so it asks again afterwards.
  void launch(const gpu::ReduceJob* reduction) {
    if (copies.empty()) return;
    check_stream();
    counters.kernel_launches.add(gpu::launch_slot_copies(stream, copies, reduction));
    copies.clear();
    check_stream();
  }

  void check_stream() const {
    if (!stream.is_unchanged())
      throw Error(Fault::capture, "its stream began or ended a capture before the request was complete");
  }

  void launch_rest() {
    copies.insert(copies.end(), gets.begin(), gets.end());
    if (!gets.empty() || reductions.empty()) launch(nullptr);
    for (const QueuedReduction& reduction : reductions) {
      copies.insert(copies.end(), reduction.operands.begin(), reduction.operands.end());
      launch(&reduction.job);
    }
    using Gone = std::shared_ptr<std::atomic<bool>>;
    Gone gone;
    if (stream.is_capturing()) {
      gone = std::make_shared<std::atomic<bool>>(false);
      const auto notify = [](void* flag) { **std::unique_ptr<Gone>(static_cast<Gone*>(flag)) = true; };
      const gpu::Current current(stream.context());
      gpu::device().on_end_of(stream.capture().graph, notify, new Gone(gone));
    }
    watch_slots(ends, gone);
  }

  gpu::UserStream stream;
  std::vector<SlotCopy> copies{}, gets{};  // the former are the puts, until they are launched
  std::vector<QueuedReduction> reductions{};
  std::vector<SlotEndPtr> ends{};
  std::exception_ptr failure{};
};
using StreamBatches = std::list<StreamBatch>;

// A launch may block while its stream's queue is full, so it is made without the lock. Batches go from `open`
// to `closed` under that, and whoever holds `launching` launches all that are closed.
struct LaunchQueue {
  StreamBatches open, closed, spare;
  std::mutex lists, launching;  // the former guards `closed` and `spare`
  Ticks last_addition = 0;
  std::size_t copies = 0;
};
auto* const launch_queue = new LaunchQueue;

StreamBatch& batch_for(const gpu::UserStream& stream) {
  LaunchQueue& queue = *launch_queue;
  queue.last_addition = ticks();
  ++queue.copies;
  // Only this thread can launch on its own stream. The helper must not block in a launch while it has
  // proxies.
  if (!stream.is_shared() || (any_proxies() && !stream.is_capturing())) launch_is_due = true;
  if (const auto found = std::ranges::find(queue.open, stream, &StreamBatch::stream);
      found != queue.open.end())
    return *found;
  const std::lock_guard guard(queue.lists);
  if (queue.spare.empty()) queue.spare.push_back({stream});
  queue.open.splice(queue.open.end(), queue.spare, queue.spare.begin());
  queue.open.back().stream = stream;
  count_urgent(1);
  return queue.open.back();
}

void launch_batches(StreamBatches& batches) {
  for (StreamBatch& batch : batches) {
    if (batches.size() > 1) batch.attempt([&] { batch.launch(nullptr); });
  }
  for (StreamBatch& batch : batches) {
    batch.attempt([&] { batch.launch_rest(); });
    if (batch.failure) complaining([&] { abandon_slots(batch.ends, std::exchange(batch.failure, nullptr)); });
    batch.copies.clear();
    batch.gets.clear();
    batch.reductions.clear();
    batch.ends.clear();
  }
}

template <class Wanted>
void close_batches(const Wanted& wanted) {
  LaunchQueue& queue = *launch_queue;
  const LockUnlessHeld lock;
  const std::lock_guard guard(queue.lists);
  for (auto next = queue.open.begin(); next != queue.open.end();) {
    const auto batch = next++;
    if (!batch->stream.is_in_reach() || !wanted(batch->stream)) continue;
    queue.closed.splice(queue.closed.end(), queue.open, batch);
    count_urgent(-1);
  }
  queue.copies = 0;
}

void launch_closed_batches() {
  LaunchQueue& queue = *launch_queue;
  const Unlocked unlocked;
  const std::lock_guard launching(queue.launching);
  std::unique_lock guard(queue.lists);
  StreamBatches batches;
  for (auto next = queue.closed.begin(); next != queue.closed.end();) {
    if (const auto batch = next++; batch->stream.is_in_reach())
      batches.splice(batches.end(), queue.closed, batch);
  }
  guard.unlock();
  launch_batches(batches);
  guard.lock();
  queue.spare.splice(queue.spare.begin(), batches);
}

}  // namespace

std::optional<SlotCopy> slot_copy_for(const layout::Buffer& user, gpu::Context& context) {
  const layout::Layout& layout = user.layout();
  const Address base = user.runs().front().base;
  SlotCopy copy;
  copy.job.user = displaced(base, layout.origin());
  std::uint64_t bits = copy.job.user | 2 * sizeof(std::uint64_t);
  if (!layout.contiguous()) {
    copy.cursor = layout::cursor_for(base, layout, 0, context);
    if (!copy.cursor) return std::nullopt;
    bits |= layout.alignment_bits();
  }
  copy.job.width = static_cast<std::uint8_t>(bits & -bits);
  return copy;
}

void queue_copy(const gpu::UserStream& stream, SlotCopy copy, const layout::Buffer& user, SlotEndPtr end,
                std::size_t bytes) {
  end->table = user.layout().table();
  end->describe(copy, end->writes() ? gpu::SlotVerb::put : gpu::SlotVerb::get, bytes);
  StreamBatch& batch = batch_for(stream);
  (end->writes() ? batch.copies : batch.gets).push_back(copy);
  batch.ends.push_back(std::move(end));
}

void cancel_queued_put(PartyView writer) {
  launch_queue->open.remove_if([&](StreamBatch& batch) {
    std::erase_if(batch.copies, [&](const SlotCopy& copy) { return copy.job.party == writer.address(); });
    std::erase_if(batch.ends,
                  [&](const SlotEndPtr& end) { return end->own().address() == writer.address(); });
    if (batch.ends.empty()) count_urgent(-1);
    return batch.ends.empty();
  });
}

void queue_reduction(const gpu::UserStream& stream, const gpu::ReduceJob& job,
                     std::vector<SlotEndPtr> operands) {
  StreamBatch& batch = batch_for(stream);
  QueuedReduction& reduction = batch.reductions.emplace_back(QueuedReduction{job, {}});
  reduction.operands.reserve(operands.size());
  for (SlotEndPtr& end : operands) {
    end->describe(reduction.operands.emplace_back(), gpu::SlotVerb::operand, end->shape.bytes);
    batch.ends.push_back(std::move(end));
  }
}

void launch_queued_copies() noexcept {
  launch_is_due = false;
  close_batches([](const gpu::UserStream&) { return true; });
  launch_closed_batches();
}

// Nobody waits for a graph's copies yet. Those of a stream that has begun a capture wait for its end.
void serve_launch_queue() {
  const LaunchQueue& queue = *launch_queue;
  if (!queue.open.empty()) {
    wants_polling = true;
    if (queue.copies < tuning::most_queued_slot_copies &&
        ticks() - queue.last_addition < tuning::ticks_before_slot_launch)
      return;
    bool any = false;
    close_batches([&](const gpu::UserStream& stream) {
      bool may_launch = !stream.is_capturing();
      complaining([&] { may_launch = may_launch && stream.is_unchanged(); });
      any = any || may_launch;
      return may_launch;
    });
    if (any) launch_closed_batches();
  } else if (on_helper_thread && queue.last_addition != 0) {
    static std::chrono::steady_clock::time_point due;
    if (const auto now = std::chrono::steady_clock::now(); now >= due) {
      due = now + tuning::orphaned_wait_patience;
      sweep_own_slots();
      if (!any_proxies()) check_gpus_of_slots();
    }
  }
}

}  // namespace ferry::transport
