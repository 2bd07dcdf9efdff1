#include "transport/stream/batch.hpp"

#include "runtime/progress.hpp"
#include "support/counters.hpp"
#include "transport/stream/watchdog.hpp"

namespace ferry::transport {
namespace {

void check_unchanged(const gpu::UserStream& stream) {
  if (!stream.is_unchanged())
    throw Error(Fault::capture, "its stream began or ended a capture before the request was complete");
}

}  // namespace

// What is to be launched has been appended to the puts.
void StreamBatch::launch(const gpu::ReduceJob* reduction) {
  if (puts.empty()) return;
  check_unchanged(stream);
  counters.kernel_launches.add(gpu::launch_slot_copies(stream, puts, reduction));
  puts.clear();
}

void StreamBatch::launch_puts_aside() noexcept {
  attempt([&] {
    if (stream.is_capturing()) check_unchanged(stream);
    if (!is_marked) side->mark(stream);
    StreamBatch aside{side->branch(stream)};
    aside.puts.swap(puts);
    aside.writers.swap(writers);
    aside.finish();
    side->end_branch(stream);
    must_rejoin = true;
  });
  if (failure) finish();
}

void StreamBatch::launch_puts() noexcept {
  attempt([&] { launch(nullptr); });
}

void StreamBatch::hand_to_watchdog() {
  using Gone = std::shared_ptr<std::atomic<bool>>;
  if (writers.empty()) return;
  Gone gone;
  if (stream.is_capturing()) {
    gone = std::make_shared<std::atomic<bool>>(false);
    const auto notify = [](void* flag) { **std::unique_ptr<Gone>(static_cast<Gone*>(flag)) = true; };
    const gpu::Current current(stream.context());
    gpu::device().on_end_of(stream.capture().graph, notify, new Gone(gone));
  }
  watch_slots(writers, gone);
}

void StreamBatch::finish() noexcept {
  attempt([&] {
    if (must_rejoin) side->rejoin(stream);
    puts.insert(puts.end(), gets.begin(), gets.end());
    if (!gets.empty() || reductions.empty()) launch(nullptr);
    for (const Reduction& reduction : reductions) {
      puts.insert(puts.end(), reduction.operands.begin(), reduction.operands.end());
      launch(&reduction.job);
    }
  });
  std::ranges::move(readers, std::back_inserter(writers));
  attempt([&] { hand_to_watchdog(); });
  if (failure) complaining([&] { abandon_slots(writers, std::exchange(failure, nullptr)); });
  for (auto* copies : {&puts, &gets}) copies->clear();
  for (auto* ends : {&writers, &readers}) ends->clear();
  reductions.clear();
  must_rejoin = false;
}

}  // namespace ferry::transport
