// Puts slot jobs on one of the program's streams, in as few launches as will do.
#pragma once
#include <optional>

#include "gpu/user_stream.hpp"

namespace ferry::gpu {

struct SlotCopy {
  SlotJob job{};
  std::optional<Cursor> cursor{};
  // Its flags are in pinned memory. Then the stream itself waits for them, and the kernel finds them set.
  bool stream_waits = false;
};

// It needs no lock, and may block while the stream's queue is full. Puts must come first. With a
// `reduction`, its operands come last, and there are no gets. Returns how many kernels it launched.
unsigned launch_slot_copies(const UserStream& stream, std::span<const SlotCopy> copies,
                            const ReduceJob* reduction);

}  // namespace ferry::gpu
