// MPI's calls that start messages. Each returns an MPI error code, or throws.
#pragma once
#include "message/send.hpp"

namespace ferry::message {

using datatype::Data;

int send(Mode mode, const Data& data, const Envelope& to);
int isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request);
int send_init(Mode mode, const Data& data, const Envelope& to, MPI_Request* request);

int receive(const Data& data, const Envelope& from, MPI_Status* status);
int ireceive(const Data& data, const Envelope& from, MPI_Request* request);
int receive_init(const Data& data, const Envelope& from, MPI_Request* request);

// These take a status to block, or a request not to.
int send_receive(const Data& out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Status* status);
int send_receive(const Data& out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Request* request);
int replace(const Data& data, const Envelope& to, const Envelope& from, MPI_Status* status);
int replace(const Data& data, const Envelope& to, const Envelope& from, MPI_Request* request);

// Without a `flag` these block. With a `message` the probe is a matched one.
int probe(const Envelope& from, int* flag, MPI_Message* message, MPI_Status* status);
int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Status* status);
int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Request* request);

// Waits for an operation, and throws its failure.
int finish(Engine::Lock& lock, Operation& operation, MPI_Status* status);

// Gives the user a request for the operation that `start` returns.
template <class Start>
int issue(MPI_Comm comm, MPI_Request* handle, const Start& start) {
  if (handle == nullptr) throw Error(Fault::request, "the request is null");
  Requests& requests = engine().requests();
  Request& request = requests.create(comm);
  try {
    request.operation = start();
  } catch (...) {
    requests.release(request);
    throw;
  }
  *handle = request.handle;
  return MPI_SUCCESS;
}

// Gives the user a persistent request.
int issue_persistent(MPI_Comm comm, MPI_Request* handle, Request::Start start);

}  // namespace ferry::message
