#pragma once
#include "gpu/side_stream.hpp"
#include "transport/stream/slot.hpp"

namespace ferry::transport {

// The copies that are to be launched on one stream. After a failure it launches no more, and its slots fail.
struct StreamBatch {
  struct Reduction {
    gpu::ReduceJob job;
    std::vector<gpu::SlotCopy> operands;
  };

  template <class Step>
  void attempt(const Step& step) noexcept try {
    if (!failure) step();
  } catch (...) {
    failure = std::current_exception();
  }

  // Under the lock. Launches the puts behind the side stream's mark.
  void launch_puts_aside() noexcept;
  // These two need no lock. The second launches what is left, and empties the batch.
  void launch_puts() noexcept;
  void finish() noexcept;

  gpu::UserStream stream;
  std::vector<gpu::SlotCopy> puts{}, gets{};
  std::vector<Reduction> reductions{};
  std::vector<SlotEndPtr> writers{}, readers{};
  gpu::SideStream* side = nullptr;
  bool must_rejoin = false;
  std::exception_ptr failure{};

  // Where on the stream the puts belong: a capture's position, or else a burst of that thread's calls.
  const void* thread = nullptr;
  std::uint64_t position = 0;
  bool is_marked = false;

 private:
  void launch(const gpu::ReduceJob* reduction);
  void hand_to_watchdog();
};

}  // namespace ferry::transport
