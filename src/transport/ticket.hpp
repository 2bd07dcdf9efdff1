#pragma once
#include <optional>

#include "layout/buffer.hpp"
#include "runtime/job.hpp"
#include "runtime/topic.hpp"
#include "support/routes.hpp"
#include "support/shared_file.hpp"

namespace ferry::transport {

// Whether a peer can map all of a buffer. The last is the quickest to map.
enum class Mappable : std::uint8_t { no, by_descriptors, by_handle };

// What the choice of a route needs to know about one end of a message.
struct End {
  std::uint64_t gpu = 0;    // the GPU that its copies would use; 0 for pageable memory
  std::uint8_t on_gpu = 0;  // some of it is GPU memory
  Mappable mappable{};
  std::uint8_t scattered = 0;  // it needs a kernel
  std::uint8_t unused = 0;
  std::uint32_t rows_microseconds =
      0;  // what the copy engines would take instead, beyond the time for its bytes
};

End end_of(const layout::Buffer& buffer);

// Travels in place of a payload, so that the host MPI does the matching. 96 bytes is a whole
// number of elements of every predefined type that can carry it.
struct Ticket {
  Secret secret{};
  Topic topic = 0;  // 0 in an error ticket, after which no payload follows, and no answer is expected
  std::uint64_t bytes = 0;
  End source;
  SharedFile::Key pool;
  std::int32_t sender = 0;
  std::int32_t chunk_tag = 0;  // if not 0, the sender has started on `route`, and its data has this tag
  Route route{};
  std::uint8_t synchronous = 0;  // the user's send mode; on `stream`, that it expects an answer
  std::uint16_t mailbox = 0;     // if not 0, the number of the receiver's mailbox that the sender fills
  std::uint32_t slot = 0;        // where in that, or on `eager` and `stream` in the sender's pinned pool
  std::uint16_t captured = 0;    // the send is in a graph; in an error ticket, a capture is why it failed
  std::uint16_t is_notice = 0;   // an error ticket that stands for no message; see error_notices.hpp
  std::int32_t tag = 0;          // the user's, for the log
  std::uint64_t checksum = 0;

  // Whether its sender waits until a receive has matched it, so that even a helper thread should claim it.
  bool expects_answer() const {
    return topic != 0 && route != Route::eager && (route != Route::stream || synchronous != 0);
  }
  // Of all that is between the secret and `checksum`.
  std::uint64_t digest() const;
};

constexpr std::size_t ticket_bytes = 96;
static_assert(sizeof(Ticket) == ticket_bytes);

using TicketSized = std::array<std::byte, ticket_bytes>;

// An error ticket has this in place of its job's secret, so that any process with Ferry knows it.
constexpr Secret error_secret{0x6F727265'79727265, 0xD1B54A32'D192ED03};
// For a message of so many bytes. It lacks its checksum.
Ticket error_ticket_for(std::uint64_t bytes, int sender);

// The ticket in this many bytes, if they are a whole one. Wipe them afterwards, lest they be taken for a
// later.
std::optional<Ticket> read_ticket(const void* bytes);

}  // namespace ferry::transport
