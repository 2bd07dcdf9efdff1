#include "message/send.hpp"

namespace ferry::message {
namespace {

template <class Call>
Call by_mode(Mode mode, Call standard, Call synchronous, Call buffered, Call ready) {
  if (mode == Mode::standard) return standard;
  if (mode == Mode::synchronous) return synchronous;
  return mode == Mode::buffered ? buffered : ready;
}

}  // namespace

int native_send(Mode mode, const datatype::Data& data, const Envelope& to) {
  const auto call = by_mode(mode, FERRY_LARGE(PMPI_Send), FERRY_LARGE(PMPI_Ssend), FERRY_LARGE(PMPI_Bsend),
                            FERRY_LARGE(PMPI_Rsend));
  return call(data.pointer, native_count(data.count), data.type, to.rank, to.tag, to.comm);
}

int native_isend(Mode mode, const datatype::Data& data, const Envelope& to, MPI_Request* request) {
  const auto call = by_mode(mode, FERRY_LARGE(PMPI_Isend), FERRY_LARGE(PMPI_Issend), FERRY_LARGE(PMPI_Ibsend),
                            FERRY_LARGE(PMPI_Irsend));
  return call(data.pointer, native_count(data.count), data.type, to.rank, to.tag, to.comm, request);
}

int native_send_init(Mode mode, const datatype::Data& data, const Envelope& to, MPI_Request* request) {
  const auto call = by_mode(mode, FERRY_LARGE(PMPI_Send_init), FERRY_LARGE(PMPI_Ssend_init),
                            FERRY_LARGE(PMPI_Bsend_init), FERRY_LARGE(PMPI_Rsend_init));
  return call(data.pointer, native_count(data.count), data.type, to.rank, to.tag, to.comm, request);
}

}  // namespace ferry::message
