// One end of a payload that travels behind a ticket. It runs on the progress list.
#pragma once
#include "transport/control.hpp"
#include "transport/ticket.hpp"

namespace ferry::transport {

// Why a route cannot work here, so that the transfer starts again on the next.
enum class Refusal : std::uint8_t { none, this_time, lasting };

// The receiver's answer to a ticket.
struct Acceptance {
  std::uint64_t bytes;  // with none, the transfer is over
  Route route;
  std::uint8_t variant;
  std::array<std::uint8_t, 6> unused{};
};

struct Transfer : OperationContext {
  Transfer(bool sends, int other, const Ticket& about, layout::Buffer own);

  // The two ends' messages. Like a failure, a refusal travels with them, while the route runs to its end.
  void send(std::span<const std::byte> body = {}) { post(body); }
  // For a receiver whose first message may be long in coming.
  void send_acceptance() {
    if (unsent) post(std::nullopt);
  }
  struct Answer : Inbox::Arrival {
    bool await_ready() noexcept { return transfer.unread.left() > 0 || Arrival::await_ready(); }
    Reader await_resume();  // valid until the next one
    Transfer& transfer;
  };
  Answer receive();
  const Tables& peers_tables() const { return last_heard_.tables(); }
  const char* route_so_far() const {
    return matched && entry.route != Route::self ? name_of(entry.route).data() : nullptr;
  }
  bool works() const { return !failed() && refusal == Refusal::none; }
  // Runs work that may throw a Refusal, if the transfer still works.
  template <class Work>
  void try_route(const Work& work) {
    if (!works()) return;
    catching([&] {
      try {
        work();
      } catch (Refusal why) {
        refusal = why;
      }
    });
  }
  // A chunk's copy out of or into the user's buffer, as far as that reaches.
  Task<> copy_chunk(std::size_t position, const layout::Buffer& staged);
  // Says that Ferry has finished with the user's buffer.
  void mark_complete();

  const bool sending;
  const int peer;
  Ticket ticket;
  layout::Buffer buffer;
  bool reported = true;  // it is logged and counted

  // The receiver settles these, and `entry`'s route and size.
  std::uint8_t variant = 0;  // the route's own
  Refusal refusal = Refusal::none;
  // An acceptance travels with the receiver's first message on the route, unless the receiver listens first.
  std::optional<Acceptance> unsent;
  Reader unread;
  bool matched = false, complete = false, over = false;

  // These three are for a sender whose peer is on another node.
  std::optional<Obligation> obligation;  // until the host MPI has every chunk
  WaitList awaiting_match;
  bool outlasts_buffer = false;  // it may have to be complete while its receiver is blocked in the host MPI

  Task<bool> head_start;       // see Protocol
  std::optional<Inbox> inbox;  // while it runs

 private:
  void post(std::optional<std::span<const std::byte>> body);

  ControlMessage last_heard_;
};

struct UserSend {
  int tag;
  bool synchronous;
  bool buffered = false;
};

// The caller sends the transfer's ticket, or else withdraws it.
std::shared_ptr<Transfer> offer(int peer, layout::Buffer buffer, gpu::StreamDependency dependency = {},
                                std::optional<UserSend> user = {});
// Takes as much of the ticket's payload as the buffer holds. The sender always gets an answer.
std::shared_ptr<Transfer> claim(const Ticket& ticket, layout::Buffer buffer,
                                gpu::StreamDependency dependency = {});
// For a sender that learns it from the host MPI.
void mark_matched(Transfer& transfer);
// A probe makes the host MPI report a match that is none. So a synchronous sender on another node is told
// when a probe has taken its ticket, and again when a receive has.
void tell_of_probe(const Ticket& ticket, bool received);
bool is_only_probed(const Transfer& transfer);
// With the channel.
void listen_for_probes();

void withdraw(Transfer& transfer);

// Whether anything is under way but sends that no receive has matched.
bool transfers_moving();

}  // namespace ferry::transport
