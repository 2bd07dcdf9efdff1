// The combined calls. The host MPI's own cannot serve even host buffers: it would wait for a send
// whose peer is waiting for the answer to a ticket.
#include "p2p/arguments.hpp"
#include "p2p/completion.hpp"
#include "p2p/receive.hpp"
#include "p2p/send.hpp"

namespace ferry::p2p {
namespace {

// With no `out`, the message waits in Ferry's memory until the buffer has been sent.
class SendReceive final : public Operation {
 public:
  SendReceive(const std::optional<Data>& out, const Envelope& to, const Data& in, const Envelope& from,
              bool blocking)
      : receive_(in, from.comm, &from, blocking, out || to.rank == MPI_PROC_NULL ? nullptr : &sent_),
        send_(start_send(Mode::standard, out.value_or(in), to, blocking)) {
    receive_.start(from);
    run(complete());
  }

  void anticipate() override { receive_.anticipate(); }
  bool uses_gpu() const override { return receive_.uses_gpu() || send_->uses_gpu(); }
  const char* route_so_far() const override {
    return sent_ ? receive_.route_so_far() : send_->route_so_far();
  }

 private:
  Task<> complete() {
    co_await Until([this] {
      const State sent = send_->poll();
      sent_ = sent == State::complete;
      const State received = receive_.poll();
      waits_for_mpi = received != State::with_ferry && sent != State::with_ferry;
      return received == State::complete && sent_;
    });
    status = receive_.status;
    fail(receive_.error());
    fail(send_->error());
  }

  bool sent_ = false;
  Receive receive_;
  std::unique_ptr<Operation> send_;
};

// A receive that the host MPI refuses must leave no send behind, so its envelope is checked first.
int exchange_in_host_mpi(const Data& out, const Envelope& to, const Data& in, const Envelope& from,
                         MPI_Status* status) {
  check_envelope(from, true);
  MPI_Request sending = MPI_REQUEST_NULL;
  pass_on(host_isend(Mode::standard, out, to, &sending));
  std::exception_ptr failure;
  try {
    block_in_host_mpi(in, from, status);
  } catch (...) {
    failure = std::current_exception();
  }
  const int code = complete_one("MPI_Sendrecv", &sending, nullptr, MPI_STATUS_IGNORE);
  if (failure) std::rethrow_exception(failure);
  return code;
}

}  // namespace

int send_receive(std::optional<Data> out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Status* status) {
  if (out && can_block_in_host_mpi(in, from) && goes_straight_to_host(Mode::standard, *out, to))
    return exchange_in_host_mpi(*out, to, in, from, status);
  const Lock lock;
  return SendReceive(out, to, in, from, true).wait(status);
}

int send_receive(std::optional<Data> out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Request* request) {
  const Lock lock;
  check_envelope(from, true);
  return engine().requests.issue(to.comm, request,
                                 [&] { return std::make_unique<SendReceive>(out, to, in, from, false); });
}

}  // namespace ferry::p2p
