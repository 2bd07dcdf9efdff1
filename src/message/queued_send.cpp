#include "message/queued_send.hpp"

#include <cstring>

#include "gpu/ucx_cache.hpp"
#include "layout/copy.hpp"
#include "message/local_copy.hpp"
#include "route/native.hpp"

namespace ferry::message {
namespace {

// Sends ordinary data, from wherever a subclass has put it.
class DataSend : public QueuedSend {
 public:
  DataSend(Mode mode, layout::Buffer buffer, const Envelope& to)
      : QueuedSend(to), buffer_(std::move(buffer)), mode_(mode) {}

  bool prepare() noexcept final {
    try {
      if (copying_) return true;
      if (!gate_.satisfied()) return false;
      if (stop_ != nullptr) layout::copy({buffer_}, {*stop_}, buffer_.bytes(), copy());
    } catch (...) {
      fail(std::current_exception());
    }
    return true;
  }

  bool post() noexcept final {
    try {
      if (!copy().done()) return false;
    } catch (...) {
      fail(std::current_exception());
    }
    try {
      failure() ? apologise(buffer_.bytes()) : hand_to_mpi(mode_, pointer_to(payload_), buffer_.bytes());
    } catch (...) {
      fail(std::current_exception());
    }
    return posted_ = true;
  }

 protected:
  // The subclass holds it, so that the copy ends before its memory goes.
  virtual gpu::Completion& copy() = 0;
  // `stop` is null if the payload is the buffer itself.
  void begin(Address payload, const layout::Buffer* stop, bool blocking) {
    payload_ = payload;
    stop_ = stop;
    copying_ = blocking && stop != nullptr &&
               layout::copy_behind_default_stream({buffer_}, {*stop}, buffer_.bytes(), copy());
    if (copying_) {
      gpu::submit_streams();
    } else {
      gate_ = buffer_.dependency(blocking);
    }
  }
  layout::Buffer buffer_;

 private:
  Mode mode_;
  Address payload_ = 0;
  const layout::Buffer* stop_ = nullptr;
  gpu::StreamDependency gate_;
  bool copying_ = false;
};

class StagedSend final : public DataSend {
 public:
  StagedSend(Mode mode, layout::Buffer buffer, const Envelope& to, bool blocking)
      : DataSend(mode, std::move(buffer), to), staged_(buffer_.bytes(), buffer_) {
    begin(staged_.space.start(), &staged_.buffer, blocking);
  }

 private:
  gpu::Completion& copy() override { return download_; }
  HostCopy staged_;
  gpu::Completion download_;
};

class GpuSend final : public DataSend {
 public:
  GpuSend(Mode mode, const layout::Buffer& buffer, const Envelope& to, bool blocking, Lease room)
      : DataSend(mode, buffer, to), room_(std::move(room)) {
    if (room_) packed_ = {room_.start(), buffer.bytes(), buffer.context()->pool().memory_of(room_)};
    const Address payload = room_ ? room_.start() : route::start_for_host_mpi(buffer);
    gpu::check_ucx_cache(payload, buffer.bytes());
    begin(payload, room_ ? &packed_ : nullptr, blocking);
  }

 private:
  gpu::Completion& copy() override { return packing_; }
  Lease room_;
  layout::Buffer packed_;
  gpu::Completion packing_;
};

class TicketSend final : public QueuedSend {
 public:
  TicketSend(layout::Buffer buffer, int peer, const Envelope& to, bool blocking) : QueuedSend(to) {
    gpu::StreamDependency gate = buffer.dependency(blocking);
    transfer_ = engine().exchange().offer(peer, std::move(buffer), std::move(gate));
  }

  std::size_t bytes_behind_ticket() const override { return transfer_->ticket.bytes; }
  bool prepare() noexcept override { return true; }

  bool post() noexcept override {
    try {
      hand_to_mpi(Mode::standard, &transfer_->ticket, route::ticket_bytes);
    } catch (...) {
      fail(std::current_exception());
      engine().exchange().withdraw(*transfer_);
    }
    return posted_ = true;
  }

 private:
  State step() override {
    if (!posted_) return State::with_ferry;
    if (!transfer_->complete) return transfer_->peer_id == 0 ? State::with_mpi : State::with_ferry;
    if (!sent()) return State::with_ferry;
    explicit_bzero(transfer_->ticket.secret.data(), sizeof(route::Secret));
    fail(transfer_->failure);
    entry_ = transfer_->entry();
    return State::complete;
  }

  route::Exchange::Handle transfer_;
};

class FailedSend final : public QueuedSend {
 public:
  FailedSend(const std::exception_ptr& failure, std::size_t bytes, const Envelope& to)
      : QueuedSend(to), bytes_(bytes) {
    fail(failure);
  }

  bool prepare() noexcept override { return true; }
  bool post() noexcept override {
    apologise(bytes_);
    return posted_ = true;
  }

 private:
  std::size_t bytes_;
};

}  // namespace

void QueuedSend::hand_to_mpi(Mode mode, const void* payload, std::size_t bytes) {
  const route::ContextForHostMpi context;
  const RawBytes raw(bytes);
  pass_on(native_isend(mode, {payload, raw.count(), raw.type()}, to_, &native_));
}

void QueuedSend::apologise(std::size_t bytes) noexcept {
  try {
    const route::Job& job = engine().job();
    apology_ = std::make_unique<route::Ticket>();
    apology_->secret = job.secret();
    apology_->bytes = bytes;
    apology_->sender = job.rank();
    apology_->failed = 1;
    const bool understood = !engine().has_outlived_world() &&
                            job.exchanges_tickets_with(Communicator::of(to_.comm).job_rank(to_.rank));
    hand_to_mpi(Mode::standard, apology_.get(), understood ? route::ticket_bytes : 0);
  } catch (...) {
    return;  // the first failure is the one to report
  }
}

bool QueuedSend::sent() {
  if (native_ == MPI_REQUEST_NULL) return true;
  const route::ContextForHostMpi context;
  int done = 0;
  pass_on(PMPI_Test(&native_, &done, MPI_STATUS_IGNORE));
  return done != 0;
}

State QueuedSend::step() {
  if (!posted_) return State::with_ferry;
  if (!sent()) return State::with_mpi;
  if (apology_) explicit_bzero(apology_->secret.data(), sizeof(route::Secret));
  return State::complete;
}

std::unique_ptr<QueuedSend> send_through_host(Mode mode, layout::Buffer buffer, const Envelope& to,
                                              bool blocking) {
  return std::make_unique<StagedSend>(mode, std::move(buffer), to, blocking);
}

std::unique_ptr<QueuedSend> send_from_gpu(Mode mode, const layout::Buffer& buffer, const Envelope& to,
                                          bool blocking) {
  if (!route::is_worth_passing_natively(buffer.bytes()) || !route::host_mpi_may_use(buffer.context()))
    return nullptr;
  Lease room;
  if (route::start_for_host_mpi(buffer) == 0) {
    room = buffer.context()->pool().take(buffer.bytes());
    if (!room) return nullptr;
  }
  return std::make_unique<GpuSend>(mode, buffer, to, blocking, std::move(room));
}

std::unique_ptr<QueuedSend> send_behind_ticket(layout::Buffer buffer, int peer, const Envelope& to,
                                               bool blocking) {
  return std::make_unique<TicketSend>(std::move(buffer), peer, to, blocking);
}

std::unique_ptr<QueuedSend> send_apology(const std::exception_ptr& failure, std::size_t bytes,
                                         const Envelope& to) {
  return std::make_unique<FailedSend>(failure, bytes, to);
}

}  // namespace ferry::message
