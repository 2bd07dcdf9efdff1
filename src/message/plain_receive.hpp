// Receives into a plain host array, which are most of a program's and must cost next to nothing.
// One becomes a whole Receive only if a ticket comes.
#pragma once
#include "message/receive.hpp"

namespace ferry::message {

// Needs no lock, like the next.
bool is_plain_receive(const datatype::Data& data);
// It blocks in the host MPI, which the engine must allow.
int receive_plainly(const datatype::Data& data, const Envelope& from, MPI_Status* status);

// Starts any non-blocking receive, in the lighter form if it can.
std::unique_ptr<Operation> start_any_receive(const datatype::Data& data, const Envelope& from);

}  // namespace ferry::message
