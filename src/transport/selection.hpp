// Where every route for a message or a one-sided call is chosen.
#pragma once
#include "staging/pool.hpp"
#include "transport/transfer.hpp"

namespace ferry::transport {

// What the receiver knows, who alone knows both ends.
struct Situation {
  const Ticket& ticket;
  End target;
  std::size_t bytes;
  bool on_node;
  std::optional<Route> refused;  // the last that has been tried and given up
  gpu::Context* context;         // of the receiver's buffer, if that is one GPU allocation

  // Why a copy within one GPU would wait, and so take longer than two through the host; null if it would not.
  const char* why_kernel_would_wait() const;
};

struct Selection {
  bool serves = false;
  const char* why = nullptr;  // null for a refusal that is not worth telling
  std::uint8_t variant = 0;
};

// A route for messages behind tickets. The list is in support/routes.hpp.
struct Protocol {
  Selection (*select)(const Situation& situation);
  // Each end's part. The streams that its buffer follows have passed, and `entry.bytes` are to move.
  Task<> (*send)(Transfer& transfer);
  Task<> (*receive)(Transfer& transfer);
  // For a route that does not depend on the receiver's memory: gives the ticket a tag, if there is one to
  // spare.
  void (*start_unanswered)(Ticket& ticket) = nullptr;
  // For one on a node that the sender begins before it is answered, in the hope that the receiver takes it.
  // It may write in the ticket, and returns an empty task if it does not begin.
  Task<bool> (*head_start)(Transfer& transfer) = nullptr;
  bool follows_streams = false;  // itself, so they need not have passed
};

#define FERRY_DECLARE(name) extern const Protocol name##_route;
#define FERRY_SKIP(name)
FERRY_ROUTE_LIST(FERRY_DECLARE, FERRY_SKIP)
#undef FERRY_DECLARE

// Throws for a route that has none.
const Protocol& protocol_of(Route route);

// For the end of a log line: whether ranks on these GPUs are concurrent or time-sliced, if that is known.
std::string sharing_note(std::uint64_t gpu, std::uint64_t other);

// The receiver takes the first route that serves, and logs why.
void select_route(Transfer& transfer, const End& target);
// The sender may know it already. Returns whether it starts without the receiver's answer.
bool start_unanswered(Transfer& transfer);

// Before all that, the sender chooses whether there is a ticket at all.
struct SendKind {
  bool buffered;
  bool needs_ticket;  // even for host memory
};
struct SendChoice {
  std::optional<Route> route;  // `eager`, `staged` or `native`, or nothing for a ticket
  const char* why = nullptr;
  staging::Block packed{};  // on `native`, GPU memory for a buffer that cannot go as it lies
};
SendChoice select_send(SendKind kind, const layout::Buffer& buffer, int peer);
// The name for data that came without one.
Route route_without_ticket(std::size_t bytes);
// Whether a GPU-aware host MPI is given memory on this buffer's GPU, for a message with that rank.
bool passes_natively(const layout::Buffer& buffer, int peer);
constexpr const char* why_sent_natively = "the receiver is on another node, and the host MPI is GPU-aware";
constexpr const char* why_received_natively = "the sender is on another node, and the host MPI is GPU-aware";

// For a put or a get: `self`, `ipc` or `served`, and why.
std::pair<Route, const char*> select_one_sided(int target, bool is_exported, bool has_context);

// Why this rank cannot map GPU memory of that one's, or null if it may try.
const char* why_not_map(int peer);

}  // namespace ferry::transport
