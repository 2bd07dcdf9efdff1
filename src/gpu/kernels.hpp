#pragma once
#include "gpu/device.hpp"
#include "gpu/kernels/copy_job.hpp"
#include "gpu/kernels/fused_job.hpp"
#include "gpu/kernels/slot_job.hpp"
#include "support/backoff.hpp"

namespace ferry::gpu {

// A contiguous copy for a kernel. Those with the same source read it once.
struct BlockCopy {
  Address from, to;
  std::size_t bytes;

  bool aligned() const { return (from | to) % sizeof(std::uint32_t) == 0; }
};

// Where launches go, and what the last of them is asked to do as it ends.
struct Launching {
  StreamHandle* stream = nullptr;
  Signal signal{};
  bool signalled = false;  // it will
};

// Ferry's kernels in one context.
class Kernels {
 public:
  explicit Kernels(Context& context) : context_(context) {}

  // The first call loads them all, without the lock, because loading waits for every running kernel.
  // After a failure a later call tries again.
  bool available() { return loaded_ || load(); }
  // For the rest, the context must be current.
  void copy(std::span<const CopyJob> jobs, Launching& launching);
  // The copies must be aligned. It sorts them.
  void spread(std::span<BlockCopy> copies, Launching& launching);
  // Fills in how the job is packed.
  void reduce(ReduceJob& job, Launching& launching);
  template <class Jobs>
  void fused(const Jobs& jobs, std::size_t blocks, StreamHandle* stream) {
    Launching launching{stream};
    launch(std::is_same_v<Jobs, FewFusedJobs> ? fused_few
           : Jobs::most_cursors == 0          ? fused_many
                                              : fused_typed,
           blocks, &jobs, false, launching);
  }
  // This one needs no lock.
  template <class Jobs>
  void slots(const Jobs& jobs, StreamHandle* stream) const {
    const Name name = std::is_same_v<Jobs, FewSlotJobs>     ? slots_few
                      : std::is_same_v<Jobs, ManySlotJobs>  ? slots_many
                      : std::is_same_v<Jobs, TypedSlotJobs> ? slots_typed
                                                            : slots_reduce;
    void* argument = const_cast<Jobs*>(&jobs);
    device().launch(functions_[name], jobs.header.blocks, jobs.header.threads, &argument, stream);
  }

 private:
  enum Name {
    copy_one,
    copy_many,
    spread_blocks,
    reduce_narrow,
    reduce_wide,
    fused_few,
    fused_many,
    fused_typed,
    slots_few,
    slots_many,
    slots_typed,
    slots_reduce,
    kernel_count
  };
  bool load();
  void launch(Name name, std::size_t blocks, const void* job, bool last, Launching& launching);

  Context& context_;
  bool loaded_ = false;
  unsigned tries_left_ = tuning::tries_to_load_kernels;
  Backoff backoff_{tuning::resource_backoff};
  std::array<KernelHandle*, kernel_count> functions_{};
};

}  // namespace ferry::gpu
