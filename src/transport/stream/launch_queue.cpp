#include "transport/stream/launch_queue.hpp"

#include <list>

#include "layout/cursor.hpp"
#include "runtime/progress.hpp"
#include "transport/stream/batch.hpp"
#include "transport/stream/watchdog.hpp"

namespace ferry::transport {
namespace {

using gpu::SlotCopy;
using StreamBatches = std::list<StreamBatch>;

// A launch may block while its stream's queue is full, so it is made without the lock. Batches go from `open`
// to `closed` under that, and whoever holds `launching` launches all that are closed.
struct LaunchQueue {
  StreamBatches open, closed, spare;
  std::mutex lists, launching;  // the former guards `closed` and `spare`
  Ticks last_addition = 0;
  bool is_urgent = false;
  unsigned puts_to_launch_at_once = 0;
};
auto* const launch_queue = new LaunchQueue;

// Nobody waits for a graph's copies yet.
bool is_awaited(const StreamBatch& batch) { return !batch.puts.empty() && !batch.stream.is_capturing(); }

void count_awaited_puts() {
  const bool any = std::ranges::any_of(launch_queue->open, is_awaited);
  if (std::exchange(launch_queue->is_urgent, any) != any) count_urgent(any ? 1 : -1);
}

std::uint64_t position_on(const gpu::UserStream& stream) {
  return stream.is_capturing() ? stream.capture().position : call_burst.number;
}

// Whether its puts would still be the next work of its stream. A capture can begin within a burst. `current`
// is a stream that this call has already asked about that.
bool is_in_place(StreamBatch& batch, const gpu::UserStream* current = nullptr) {
  if (batch.stream.is_capturing() ? !batch.stream.is_in_reach() : batch.thread != &call_burst) return false;
  bool same = false;
  batch.attempt([&] {
    same = batch.position == position_on(batch.stream) &&
           (batch.stream.is_capturing() || (current != nullptr && batch.stream == *current) ||
            batch.stream.is_unchanged());
  });
  return same;
}

// Between time-sliced ranks, each wait of one stream for another costs turns.
void launch_aside(StreamBatch& batch) {
  if (!batch.stream.is_capturing() &&
      gpu::sharing_of(batch.stream.context().gpu()) == gpu::Sharing::time_sliced)
    launch_queue->puts_to_launch_at_once = tuning::puts_after_displacement;
  batch.launch_puts_aside();
}

// Those that are not marked are another thread's, whose call is about to launch them.
void launch_displaced_puts(const gpu::UserStream* current = nullptr) {
  for (StreamBatch& batch : launch_queue->open) {
    if (!batch.puts.empty() && batch.is_marked && (is_awaited(batch) || batch.stream.is_in_reach()) &&
        !is_in_place(batch, current))
      launch_aside(batch);
  }
}

StreamBatch& batch_for(const gpu::UserStream& stream) {
  LaunchQueue& queue = *launch_queue;
  queue.last_addition = ticks();
  call_burst.begin();
  if (const auto found = std::ranges::find(queue.open, stream, &StreamBatch::stream);
      found != queue.open.end())
    return *found;
  const std::lock_guard guard(queue.lists);
  if (queue.spare.empty()) queue.spare.push_back({stream});
  queue.open.splice(queue.open.end(), queue.spare, queue.spare.begin());
  queue.open.back().stream = stream;
  return queue.open.back();
}

void move_those_in_reach(StreamBatches& from, StreamBatches& to) {
  for (auto next = from.begin(); next != from.end();) {
    if (const auto batch = next++; batch->stream.is_in_reach()) to.splice(to.end(), from, batch);
  }
}

void close_batches() {
  LaunchQueue& queue = *launch_queue;
  const LockUnlessHeld lock;
  launch_displaced_puts();
  const std::lock_guard guard(queue.lists);
  move_those_in_reach(queue.open, queue.closed);
  count_awaited_puts();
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
  if (!end->writes()) {
    StreamBatch& batch = batch_for(stream);
    batch.gets.push_back(copy);
    batch.readers.push_back(std::move(end));
    return;
  }
  gpu::SideStream& side = gpu::SideStream::of(stream);
  launch_displaced_puts(&stream);
  const auto is_other_threads = [&](const StreamBatch& each) {
    return each.stream == stream && each.side != &side && (each.must_rejoin || !each.puts.empty());
  };
  while (std::ranges::any_of(launch_queue->open, is_other_threads)) launch_queued_copies();
  const std::uint64_t position = position_on(stream);
  StreamBatch& batch = batch_for(stream);
  batch.puts.push_back(copy);
  batch.writers.push_back(std::move(end));
  batch.side = &side;
  batch.thread = &call_burst;
  batch.position = position;
  batch.is_marked = false;
  count_awaited_puts();
}

void queue_reduction(const gpu::UserStream& stream, const gpu::ReduceJob& job,
                     std::vector<SlotEndPtr> operands) {
  StreamBatch& batch = batch_for(stream);
  StreamBatch::Reduction& reduction = batch.reductions.emplace_back(StreamBatch::Reduction{job, {}});
  reduction.operands.reserve(operands.size());
  for (SlotEndPtr& end : operands) {
    end->describe(reduction.operands.emplace_back(), gpu::SlotVerb::operand, end->shape.bytes);
    batch.readers.push_back(std::move(end));
  }
}

// Outside a burst there is little hope that more will come.
void leave_puts_queued(const gpu::UserStream& stream) noexcept {
  const auto batch = std::ranges::find(launch_queue->open, stream, &StreamBatch::stream);
  if (batch == launch_queue->open.end() || batch->puts.empty() || batch->is_marked) return;
  if (!stream.is_capturing() && launch_queue->puts_to_launch_at_once > 0) {
    --launch_queue->puts_to_launch_at_once;
  } else if (stream.is_capturing() ||
             (call_burst.goes_on && batch->puts.size() < tuning::most_queued_slot_copies)) {
    batch->attempt([&] {
      batch->side->mark(stream);
      batch->is_marked = true;
    });
  }
  if (!batch->is_marked) call_burst.launch_at_exit();
}

void cancel_queued_put(PartyView writer) {
  launch_queue->open.remove_if([&](StreamBatch& batch) {
    std::erase_if(batch.puts, [&](const SlotCopy& copy) { return copy.job.party == writer.address(); });
    std::erase_if(batch.writers,
                  [&](const SlotEndPtr& end) { return end->own().address() == writer.address(); });
    return batch.writers.empty() && batch.readers.empty() && !batch.must_rejoin;
  });
  count_awaited_puts();
  call_burst.launch_at_exit();
}

void launch_queued_copies() noexcept {
  LaunchQueue& queue = *launch_queue;
  call_burst.launch_is_due = false;
  if (CallBurst::is_overdue) CallBurst::is_overdue = false;
  close_batches();
  const Unlocked unlocked;
  const std::lock_guard launching(queue.launching);
  StreamBatches batches;
  std::unique_lock guard(queue.lists);
  move_those_in_reach(queue.closed, batches);
  guard.unlock();
  if (batches.size() > 1) std::ranges::for_each(batches, &StreamBatch::launch_puts);
  std::ranges::for_each(batches, &StreamBatch::finish);
  guard.lock();
  queue.spare.splice(queue.spare.begin(), batches);
}

void serve_launch_queue() {
  LaunchQueue& queue = *launch_queue;
  if (queue.is_urgent) {
    wants_polling = true;
    if (ticks() - queue.last_addition < tuning::ticks_before_slot_launch) return;
    const auto is_next = [](StreamBatch& batch) { return is_awaited(batch) && is_in_place(batch); };
    if (call_burst.is_in_call() && std::ranges::any_of(queue.open, is_next)) return launch_queued_copies();
    for (StreamBatch& batch : queue.open) {
      if (is_awaited(batch) && (batch.is_marked || is_in_place(batch))) launch_aside(batch);
    }
    count_awaited_puts();
  } else if (on_helper_thread && queue.last_addition != 0) {
    static std::chrono::steady_clock::time_point due;
    if (const auto now = std::chrono::steady_clock::now(); now >= due) {
      due = now + tuning::orphaned_wait_patience;
      sweep_own_slots();
      check_gpus_of_slots();
    }
  }
}

}  // namespace ferry::transport
