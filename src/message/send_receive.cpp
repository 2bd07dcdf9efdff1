// The combined calls. The host MPI's own cannot serve even host buffers: it would wait for a send
// whose peer is waiting for the answer to a ticket.
#include "gpu/context.hpp"
#include "message/local_copy.hpp"
#include "message/point_to_point.hpp"
#include "message/receive.hpp"
#include "support/settings.hpp"

namespace ferry::message {
namespace {

// The outgoing data of a buffer that is about to be overwritten. It stays on the GPU if it can.
class Snapshot {
 public:
  Snapshot(Engine::Lock& lock, const Data& data) : raw_(data.bytes()) {
    layout::Buffer original = data.locate();
    const std::size_t bytes = original.bytes();
    if (original.all_on_gpu() && bytes > settings().eager_limit && bytes <= gpu::DevicePool::slab_bytes()) {
      on_gpu_ = original.context()->pool().take(bytes);
    }
    if (!on_gpu_) on_host_ = HostCopy(bytes, original);
    layout::Buffer copy =
        on_gpu_ ? layout::Buffer(on_gpu_.start(), bytes, original.context()->pool().memory_of(on_gpu_))
                : on_host_.buffer;
    copy_now(lock, original, copy, bytes);
  }

  Data data() const {
    return {on_gpu_ ? pointer_to(on_gpu_.start()) : on_host_.data(), raw_.count(), raw_.type()};
  }

 private:
  RawBytes raw_;
  Lease on_gpu_;
  HostCopy on_host_;
};

class Both final : public Operation {
 public:
  // With no `out`, what the receive buffer holds now is sent.
  Both(Engine::Lock& lock, const Data* out, const Envelope& to, const Data& in, const Envelope& from,
       bool blocking)
      : receive_(prepare_receive(in, from, blocking)) {
    const bool overlap = out == nullptr && to.rank != MPI_PROC_NULL && from.rank != MPI_PROC_NULL;
    try {
      if (overlap) snapshot_.emplace(lock, in);
    } catch (const Error& error) {
      if (!error.is_accident()) throw;
      send_ = start_failed_send(lock, std::current_exception(), in.bytes(), to);
    }
    const Data outgoing = snapshot_ ? snapshot_->data() : *(out != nullptr ? out : &in);
    if (!send_) send_ = start_send(lock, Mode::standard, outgoing, to, blocking);
    receive_->start(from);
  }

 private:
  State step() override {
    const State received = receive_->poll();
    const State sent = send_->poll();
    if (received != State::complete || sent != State::complete) {
      return received == State::with_ferry || sent == State::with_ferry ? State::with_ferry : State::with_mpi;
    }
    status_ = receive_->status();
    fail(receive_->failure());
    fail(send_->failure());
    return State::complete;
  }

  std::unique_ptr<Receive> receive_;
  std::optional<Snapshot> snapshot_;
  std::unique_ptr<Operation> send_;
};

int exchange(const Data* out, const Envelope& to, const Data& in, const Envelope& from, MPI_Status* status) {
  Engine::Lock lock(engine());
  Both both(lock, out, to, in, from, true);
  return finish(lock, both, status);
}

int exchange(const Data* out, const Envelope& to, const Data& in, const Envelope& from,
             MPI_Request* request) {
  Engine::Lock lock(engine());
  return issue(to.comm, request, [&] { return std::make_unique<Both>(lock, out, to, in, from, false); });
}

}  // namespace

int send_receive(const Data& out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Status* status) {
  return exchange(&out, to, in, from, status);
}

int send_receive(const Data& out, const Envelope& to, const Data& in, const Envelope& from,
                 MPI_Request* request) {
  return exchange(&out, to, in, from, request);
}

int replace(const Data& data, const Envelope& to, const Envelope& from, MPI_Status* status) {
  return exchange(nullptr, to, data, from, status);
}

int replace(const Data& data, const Envelope& to, const Envelope& from, MPI_Request* request) {
  return exchange(nullptr, to, data, from, request);
}

}  // namespace ferry::message
