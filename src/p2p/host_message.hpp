// Most of a program's messages have host memory at both ends, and must cost next to nothing. So a receive
// into a host array, and a persistent send from host memory, is only noted in its request, under no lock. It
// becomes an operation if a ticket comes, or if the user does anything with it but complete it.
#pragma once
#include "p2p/point_to_point.hpp"

namespace ferry::p2p {

// For an array that has `host_array_bytes`. Returns false, having done nothing, if a probe may have taken the
// message.
bool post_host_receive(Request& request, const Data& data, std::size_t bytes, const Envelope& from);
// Returns false, having done nothing, if it would overtake a queued send.
bool post_host_send(Request& request, Mode mode, const Data& data, const Envelope& to);

inline bool is_host_message(const Request& request) {
  return request.message.stage.load(std::memory_order_acquire) != HostMessage::Stage::none;
}

// Asks the host MPI about one. After `ended`, it has its status, and the user's array has the data.
enum class HostProgress { pending, ended, has_operation };
HostProgress test_host_message(Request& request);

// The rest needs the lock.
// Gives a request its operation, if it is a host message.
void make_operation_of(Request& request);
// The service that looks for tickets in them.
void watch_host_messages();

}  // namespace ferry::p2p
