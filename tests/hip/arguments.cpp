// Prints each kernel's name, its most threads, and the size and alignment of each argument as the host has
// it.
#include <cstdio>

#include "gpu/kernels/copy_job.hpp"
#include "gpu/kernels/fused_job.hpp"
#include "gpu/kernels/reduce_job.hpp"
#include "gpu/kernels/slot_job.hpp"

namespace {

template <class... Arguments>
void print(const char* name, unsigned threads = ferry::gpu::block_threads) {
  std::printf("ferry_%s %u", name, threads);
  (std::printf(" %zu %zu", sizeof(Arguments), alignof(Arguments)), ...);
  std::printf("\n");
}

}  // namespace

int main() {
  using namespace ferry::gpu;
  print<CopyJob, Signal>("copy_one");
  print<CopyJobs, Signal>("copy_many");
  print<SpreadJob, Signal>("spread");
  print<ReduceJob, Signal>("reduce_narrow");
  print<ReduceJob, Signal>("reduce_wide");
  print<FewFusedJobs>("fused_few");
  print<ManyFusedJobs>("fused_many");
  print<TypedFusedJobs>("fused_typed");
  print<FewSlotJobs>("slots_few", most_slot_threads);
  print<ManySlotJobs>("slots_many", most_slot_threads);
  print<TypedSlotJobs>("slots_typed", most_slot_threads);
  print<SlotReduction>("slots_reduce", most_slot_threads);
}
