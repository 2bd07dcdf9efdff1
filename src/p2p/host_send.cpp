#include "p2p/send.hpp"

// No pointer to an MPI function is taken: it would have to be bound at load time, and a program's
// child processes load Ferry without loading MPI.
#define FERRY_BY_MODE(standard_call, synchronous_call, buffered_call, ready_call, ...) \
  switch (mode) {                                                                      \
    case Mode::standard: return FERRY_LARGE(standard_call)(__VA_ARGS__);               \
    case Mode::synchronous: return FERRY_LARGE(synchronous_call)(__VA_ARGS__);         \
    case Mode::buffered: return FERRY_LARGE(buffered_call)(__VA_ARGS__);               \
    default: return FERRY_LARGE(ready_call)(__VA_ARGS__);                              \
  }

namespace ferry::p2p {

int host_send(Mode mode, const datatype::Data& data, const Envelope& to) {
  FERRY_BY_MODE(PMPI_Send, PMPI_Ssend, PMPI_Bsend, PMPI_Rsend, data.pointer, host_count(data.count),
                data.type, to.rank, to.tag, to.comm)
}

int host_isend(Mode mode, const datatype::Data& data, const Envelope& to, MPI_Request* request) {
  FERRY_BY_MODE(PMPI_Isend, PMPI_Issend, PMPI_Ibsend, PMPI_Irsend, data.pointer, host_count(data.count),
                data.type, to.rank, to.tag, to.comm, request)
}

}  // namespace ferry::p2p
