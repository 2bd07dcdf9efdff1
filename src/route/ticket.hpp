#pragma once
#include "layout/buffer.hpp"
#include "route/job.hpp"
#include "support/shared_file.hpp"

namespace ferry::route {

// What the choice of a route needs to know about one end of a message.
struct End {
  std::uint64_t gpu = 0;        // the GPU that its copies would use; 0 for pageable memory
  std::uint8_t on_gpu = 0;      // some of it is GPU memory
  std::uint8_t exportable = 0;  // a peer can map all of it
  std::uint8_t scattered = 0;   // it needs a kernel
  std::array<std::uint8_t, 5> unused{};
};

End end_of(const layout::Buffer& buffer);

// Travels in place of a payload, so that the host MPI does the matching. 96 bytes is a whole
// number of elements of every predefined type that can carry it.
struct Ticket {
  Secret secret{};
  std::uint64_t transfer = 0;
  std::uint64_t bytes = 0;
  End source;
  SharedFile::Key pool;
  std::int32_t sender = 0;
  std::int32_t chunk_tag = 0;  // of a pipeline that is under way
  std::uint8_t under_way = 0;  // the sender has started a pipeline, and expects no answer
  std::uint8_t failed = 0;     // no payload follows, and no answer is expected
  std::array<std::uint8_t, 22> unused{};
};

constexpr std::size_t ticket_bytes = 96;
static_assert(sizeof(Ticket) == ticket_bytes);

}  // namespace ferry::route
