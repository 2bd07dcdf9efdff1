#pragma once
#include "datatype/data.hpp"
#include "message/engine.hpp"

namespace ferry::message {

enum class Mode { standard, synchronous, buffered, ready };

// Whether the host MPI can be given this send as it is. Needs no lock.
bool is_plain_send(Mode mode, const datatype::Data& data, const Envelope& to);

// The same, but to save a question to the driver it may wrongly say no.
bool is_surely_plain_send(Mode mode, const datatype::Data& data, const Envelope& to);

// The host MPI's own calls, by mode.
int native_send(Mode mode, const datatype::Data& data, const Envelope& to);
int native_isend(Mode mode, const datatype::Data& data, const Envelope& to, MPI_Request* request);
int native_send_init(Mode mode, const datatype::Data& data, const Envelope& to, MPI_Request* request);

// Call before giving the host MPI a send, so that it does not overtake one in the outbox.
void clear_the_way(Engine::Lock& lock, const Envelope& to);

// Starts any send. `blocking` says that the caller will wait for it at once.
std::unique_ptr<Operation> start_send(Engine::Lock& lock, Mode mode, const datatype::Data& data,
                                      const Envelope& to, bool blocking);
// The same for a send that is not surely plain.
std::unique_ptr<Operation> start_own_send(Engine::Lock& lock, Mode mode, const datatype::Data& data,
                                          const Envelope& to, bool blocking);

// For a payload that an accident has put out of reach. The receiver is told.
std::unique_ptr<Operation> start_failed_send(Engine::Lock& lock, const std::exception_ptr& failure,
                                             std::size_t bytes, const Envelope& to);

}  // namespace ferry::message
