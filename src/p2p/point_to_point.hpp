// MPI's calls that start messages. Each returns an MPI error code, or throws.
#pragma once
#include "datatype/data.hpp"
#include "runtime/engine.hpp"

namespace ferry::p2p {

using datatype::Data;

enum class Mode { standard, synchronous, buffered, ready };

// Whom a message goes to or comes from.
struct Envelope {
  int rank;
  int tag;
  MPI_Comm comm;
};

// The host MPI gets a call that lacks an output as it is, and refuses it. MPI_STATUS_IGNORE may be null.
inline bool is_missing(const void* output) { return output == nullptr; }
inline bool is_missing(const MPI_Status* status) { return status == nullptr && status != MPI_STATUS_IGNORE; }
bool lacks(const auto*... outputs) { return (is_missing(outputs) || ...); }
inline bool lacks_array(int count, const MPI_Request* requests) {
  return count < 0 || (count > 0 && requests == nullptr);
}

int send(Mode mode, const Data& data, const Envelope& to);
int isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request);
int send_init(Mode mode, const Data& data, const Envelope& to, MPI_Request* request);

int receive(const Data& data, const Envelope& from, MPI_Status* status);
int ireceive(const Data& data, const Envelope& from, MPI_Request* request);
int receive_init(const Data& data, const Envelope& from, MPI_Request* request);

// These take a status to block, or a request not to. With no `out`, what `in` holds now is sent.
int send_receive(std::optional<Data> out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Status* status);
int send_receive(std::optional<Data> out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Request* request);

// Without a `flag` these block. With a `message` the probe is a matched one.
int probe(const Envelope& from, int* flag, MPI_Message* message, MPI_Status* status);
int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Status* status);
int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Request* request);

}  // namespace ferry::p2p
