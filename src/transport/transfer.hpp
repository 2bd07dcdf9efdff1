// One end of a payload that travels behind a ticket. It runs on the progress list.
#pragma once
#include "transport/control.hpp"
#include "transport/ticket.hpp"

namespace ferry::transport {

// Why a route cannot work here, so that the transfer starts again on the next.
enum class Refusal : std::uint8_t { none, this_time, lasting };

struct Transfer : OperationContext {
  Transfer(bool sends, int other, const Ticket& about, layout::Buffer own);

  // The two ends' messages. Like a failure, a refusal travels with them, while the route runs to its end.
  void send(std::span<const std::byte> body = {});
  struct Answer : Inbox::Arrival {
    Reader await_resume();  // valid until the next one
    Transfer& transfer;
  };
  Answer receive() { return {inbox->receive(*this, peer), *this}; }
  const Tables& peers_tables() const { return last_heard_.tables(); }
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
  int tag = 0;           // for the log
  bool reported = true;  // it is logged and counted

  // The receiver settles these, and `entry`'s route and size.
  std::uint8_t variant = 0;  // the route's own
  Refusal refusal = Refusal::none;
  bool matched = false, complete = false;

  std::optional<Inbox> inbox;  // while it runs

 private:
  ControlMessage last_heard_;
};

// The caller sends the transfer's ticket, or else withdraws it.
std::shared_ptr<Transfer> offer(int peer, layout::Buffer buffer, gpu::StreamDependency dependency = {});
// Takes as much of the ticket's payload as the buffer holds. The sender always gets an answer.
std::shared_ptr<Transfer> claim(const Ticket& ticket, layout::Buffer buffer,
                                gpu::StreamDependency dependency = {});
void withdraw(Transfer& transfer);

// Whether anything is under way but sends that no receive has matched.
bool transfers_moving();

}  // namespace ferry::transport
