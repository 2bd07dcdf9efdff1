#pragma once
#include <exception>
#include <memory>
#include <string>

#include "gpu/batched_stream.hpp"
#include "route/plan.hpp"
#include "support/profile.hpp"
#include "support/recycling.hpp"

namespace ferry::route {

// What a leg needs before it can go on.
enum class Next { poll, note, room, finished };

// Thrown by a leg that cannot work here. The transfer starts again on the next route.
struct Refusal {
  bool lasting;  // the same will happen with every message from this peer
};

// One end's part in one method. Neither call blocks.
class Leg : public Recycled {
 public:
  Leg() = default;
  Leg(const Leg&) = delete;
  Leg& operator=(const Leg&) = delete;
  virtual ~Leg() = default;

  virtual void hear(const Note& note, Reader& body) = 0;
  virtual Next step() = 0;
};

// One end of a message that travels behind a ticket.
struct Transfer {
  bool sending = false;
  std::uint64_t id = 0;
  std::uint64_t peer_id = 0;
  int peer = 0;
  int tag = 0;
  Ticket ticket;
  layout::Buffer buffer;
  gpu::StreamDependency gate;

  // Settled when the receiver accepts.
  std::size_t bytes = 0;
  Method method = Method::through_mpi;
  std::uint8_t attempt = 0;
  const char* why_not_faster = nullptr;  // known to the receiver
  std::uint64_t host_bytes = 0;

  bool complete = false;  // Ferry has finished with the user's buffer
  bool finished = false;  // and with the peer
  bool queued = false;
  std::exception_ptr failure;
  std::unique_ptr<Leg> leg;  // last, so that its copies end before the buffer goes

  Note note(Verb verb) const {
    return {verb, attempt, static_cast<std::uint8_t>(failure ? 1 : 0), 0, 0, peer_id};
  }

  // Runs GPU work, unless some has failed already. A failure is kept for the user while the
  // protocol runs on to its end, so that the peer never waits in vain. Returns `work`'s answer to
  // "is it over?", which is yes after a failure.
  template <class Work>
  bool unless_failed(const Work& work) {
    const HostMeter meter(host_bytes);
    try {
      return failure || work();
    } catch (const Error&) {
      failure = std::current_exception();
      return true;
    }
  }
  bool gate_open() {
    return unless_failed([&] { return gate.satisfied(); });
  }
  // Unlike `unless_failed`, always waits until the GPU has let go of the memory.
  bool over(gpu::Completion& completion);
  void note_peer_failure(const Note& heard);
  void mark_complete();
  Entry entry() const { return {route_of(method), bytes, host_bytes, why_not_faster}; }
};

}  // namespace ferry::route
