// The kernels that wait, as they are launched. The simulator takes their steps in its own order.
#pragma once
#include "gpu/kernels/fused.hpp"
#include "gpu/kernels/slots.hpp"

namespace ferry::gpu {

// Among the threads of a block. Each vendor's unit defines them.
FERRY_DEVICE void barrier();
FERRY_DEVICE bool holds_in_all(bool condition);
FERRY_DEVICE bool holds_in_any(bool condition);

template <class Jobs>
FERRY_DEVICE void run_fused(const Jobs& all) {
  FusedBlock block(all, this_thread().block);
  const bool first = this_thread().index == 0;
  LlLine line;
  bool copies = holds_in_all(!first || block.is_admitted());
  while (copies && block.waits() && !holds_in_all(block.is_ready(line)))
    copies = !holds_in_any(first && block.gives_up());
  if (copies) block.copy(line);
  barrier();
  if (first) block.end(copies);
}

FERRY_KERNEL void ferry_fused_few(FERRY_ARGUMENT FewFusedJobs all) { run_fused(all); }
FERRY_KERNEL void ferry_fused_many(FERRY_ARGUMENT ManyFusedJobs all) { run_fused(all); }
FERRY_KERNEL void ferry_fused_typed(FERRY_ARGUMENT TypedFusedJobs all) { run_fused(all); }

template <class Jobs>
FERRY_DEVICE void run_slots(const Jobs& all) {
  for (unsigned number = this_thread().block; number < all.header.segments; number += all.header.blocks) {
    const SlotSegment segment(all, number);
    SlotWait wait;
    Readiness readiness = Readiness::pending;
    while (readiness == Readiness::pending) readiness = segment.poll(wait);
    const bool works = holds_in_all(readiness == Readiness::ready);
    if (works) segment.work();
    barrier();
    segment.end(works);
  }
}

FERRY_KERNEL_OF(most_slot_threads) void ferry_slots_few(FERRY_ARGUMENT FewSlotJobs all) { run_slots(all); }
FERRY_KERNEL_OF(most_slot_threads) void ferry_slots_many(FERRY_ARGUMENT ManySlotJobs all) { run_slots(all); }
FERRY_KERNEL_OF(most_slot_threads) void ferry_slots_typed(FERRY_ARGUMENT TypedSlotJobs all) {
  run_slots(all);
}
FERRY_KERNEL_OF(most_slot_threads) void ferry_slots_reduce(FERRY_ARGUMENT SlotReduction all) {
  run_slots(all);
}

}  // namespace ferry::gpu
