// Data that Ferry moves for a collective or a one-sided call, which the host MPI does not match. It goes
// inside a control message if it is short, else behind a ticket in one.
#pragma once
#include "transport/control.hpp"

namespace ferry::transport {

// Both ends take part even after a failure, which then reaches the receiver. The buffers must be bound.
Task<> send_payload(OperationContext& op, int peer, Topic topic, const layout::Buffer& buffer);
Task<> receive_payload(OperationContext& op, int peer, Topic topic, const layout::Buffer& buffer);

}  // namespace ferry::transport
