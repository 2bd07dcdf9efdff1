// The combined calls. The host MPI's own cannot serve even host buffers: it would wait for a send
// whose peer is waiting for the answer to a ticket.
#include "p2p/arguments.hpp"
#include "p2p/receive.hpp"
#include "p2p/send.hpp"
#include "support/settings.hpp"

namespace ferry::p2p {
namespace {

class SendReceive final : public Operation {
 public:
  SendReceive(const std::optional<Data>& out, const Envelope& to, const Data& in, const Envelope& from,
              bool blocking)
      : receive_(in, from.comm, &from, blocking) {
    if (out || to.rank == MPI_PROC_NULL || from.rank == MPI_PROC_NULL) {
      send_ = start_send(Mode::standard, out.value_or(in), to, blocking);
    } else {
      send_copy_of(in, to, blocking);
    }
    receive_.start(from);
    run(complete());
  }

 private:
  // The buffer is about to be overwritten. The copy stays on the GPU if it can.
  void send_copy_of(const Data& data, const Envelope& to, bool blocking) {
    check_envelope(to, false);
    prepare([&] {
      layout::Buffer buffer = data.locate();
      follow(buffer, true);
      const std::size_t bytes = buffer.bytes();
      const bool on_gpu =
          buffer.all_on_gpu() && bytes > settings().eager_limit && bytes <= gpu::DevicePool::slab_bytes();
      staging::Block block = staging::Block::on_device(bytes, on_gpu ? buffer.context() : nullptr);
      copy_.pack(std::move(buffer), std::move(block));
    });
    drive_task(copy_.download(*this));
    if (failed()) {
      auto send = std::make_unique<Send>(Mode::standard, to);
      send->fail(error());
      send->start(data.bytes());
      send_ = std::move(send);
    } else {
      raw_.emplace(data.bytes());
      send_ = start_send(Mode::standard, {copy_.base(), raw_->count(), raw_->type()}, to, blocking);
    }
  }

  Task<> complete() {
    co_await Until([this] {
      const State received = receive_.poll();
      const State sent = send_->poll();
      waits_for_mpi = received != State::with_ferry && sent != State::with_ferry;
      return received == State::complete && sent == State::complete;
    });
    status = receive_.status;
    fail(receive_.error());
    fail(send_->error());
  }

  Receive receive_;
  staging::StagedBuffer copy_;
  std::optional<RawBytes> raw_;
  std::unique_ptr<Operation> send_;
};

}  // namespace

int send_receive(std::optional<Data> out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Status* status) {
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
