#include "message/receive.hpp"

#include <fmt/format.h>

#include "layout/copy.hpp"
#include "message/errors.hpp"
#include "route/native.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::message {
namespace {

// MPICH gives an error found by MPI_Test to MPI_COMM_WORLD's handler, where a blocking receive
// would have used its communicator's. Ferry polls such a receive, so it mutes the former,
// unless another of the user's threads could notice.
class WorldMuted {
 public:
  WorldMuted() {
    PMPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler_);
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  }
  WorldMuted(const WorldMuted&) = delete;
  WorldMuted& operator=(const WorldMuted&) = delete;
  ~WorldMuted() {
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, handler_);
    PMPI_Errhandler_free(&handler_);
  }

  static constexpr bool needed = FERRY_MAY_BE_MPICH != 0;

 private:
  MPI_Errhandler handler_ = MPI_ERRHANDLER_NULL;
};

}  // namespace

void check_data(const datatype::Data& data) {
  if (data.count < 0) throw Error(Fault::count, "the count is negative");
  if (!data.valid()) throw Error(Fault::type, "the datatype is null");
  if (data.pointer == nullptr && data.bytes() > 0 && datatype::analysis_of(data.type).layout.low() == 0) {
    throw Error(Fault::buffer, "the buffer is null");
  }
}

Receive::Receive(const datatype::Data& data, MPI_Comm comm, bool blocking, bool native)
    : comm_(comm),
      blocking_(blocking),
      buffer_(admit(data)),
      landing_(data, buffer_, native ? &gate_ : nullptr) {}

layout::Buffer Receive::admit(const datatype::Data& data) {
  try {
    layout::Buffer buffer = data.locate();
    if (buffer.touches_gpu()) record_.start();
    gate_ = buffer.dependency(blocking_);
    return buffer;
  } catch (const Error& error) {
    if (!error.is_accident()) throw;
    fail(std::current_exception());
    return {};
  }
}

void Receive::report(Route route, const char* why) {
  counters.received[route].add();
  entry_ = {route, taken_, route == Route::native ? 0 : taken_, why};
  if (settings().log_routes) {
    say(fmt::format("receive {} B from rank {}, tag {}, to GPU: {} ({})", taken_, status_.MPI_SOURCE,
                    status_.MPI_TAG, name_of(route), why));
  }
}

void Receive::start(const Envelope& from) noexcept {
  if (from.rank == MPI_PROC_NULL) {
    status_.MPI_SOURCE = MPI_PROC_NULL;
    return;
  }
  const route::ContextForHostMpi context;
  if (auto arrival = engine().arrivals().take(from)) return start(std::move(*arrival));
  const datatype::Data& target = landing_.target();
  watch(FERRY_LARGE(PMPI_Irecv)(target.writable(), static_cast<NativeCount>(target.count), target.type,
                                from.rank, from.tag, from.comm, &native_));
}

void Receive::start(Arrival arrival) noexcept {
  if (arrival.message != MPI_MESSAGE_NULL) {
    const datatype::Data& target = landing_.target();
    return watch(FERRY_LARGE(PMPI_Imrecv)(target.writable(), static_cast<NativeCount>(target.count),
                                          target.type, &arrival.message, &native_));
  }
  try {
    landing_.fill(arrival.bytes);
    explicit_bzero(arrival.bytes.data(), arrival.bytes.size());
    status_ = arrival.status;
    set_received_bytes(status_, route::ticket_bytes);
    land();
  } catch (...) {
    fail(std::current_exception());
  }
}

void Receive::watch(int code) {
  refused_ = code != MPI_SUCCESS;
  if (refused_) return fail(std::make_exception_ptr(Raised{code}));
  stage_ = Stage::posted;
  watched_ = true;
  engine().watchlist().add(*this);
  if (buffer_.touches_gpu()) engine().count_gpu_receives(1);
}

void Receive::unwatch() {
  if (!std::exchange(watched_, false)) return;
  engine().watchlist().remove(*this);
  if (buffer_.touches_gpu()) engine().count_gpu_receives(-1);
}

bool Receive::expects_ticket() const {
  return buffer_.bytes() > settings().eager_limit && buffer_.touches_gpu() && !landing_.on_gpu();
}

void Receive::cancel() {
  if (stage_ == Stage::posted) pass_on(PMPI_Cancel(&native_));
}

// Asking about a request that holds no ticket could call the user's error handler.
bool Receive::look_for_ticket() noexcept {
  try {
    return landing_.shows(engine().job().secret()) && test_native();
  } catch (...) {
    fail(std::current_exception());
    return true;
  }
}

bool Receive::test_native() {
  const route::ContextForHostMpi context;
  std::optional<WorldMuted> muted;
  if (WorldMuted::needed && blocking_ && comm_ != MPI_COMM_WORLD && !engine().user_threads()) muted.emplace();
  int done = 0;
  const int code = PMPI_Test(&native_, &done, &status_);
  intact_ = code == MPI_SUCCESS;
  if (code == MPI_SUCCESS && done == 0) return false;
  if (code != MPI_SUCCESS)
    fail(muted ? std::make_exception_ptr(Unraised{code}) : std::make_exception_ptr(Raised{code}));
  muted.reset();
  unwatch();
  stage_ = Stage::over;
  int cancelled = 0;
  PMPI_Test_cancelled(&status_, &cancelled);
  if (cancelled == 0) land();
  return true;
}

void Receive::land() {
  std::size_t sent = received_bytes(status_);
  const auto ticket =
      sent == route::ticket_bytes && intact_ ? landing_.take_ticket(engine().job()) : std::nullopt;
  if (ticket && ticket->failed != 0) {
    set_received_bytes(status_, 0);
    return fail(std::make_exception_ptr(
        Error(Fault::peer, fmt::format("the message failed at its other end, rank {}", ticket->sender))));
  }
  if (ticket) sent = ticket->bytes;
  taken_ = std::min(sent, buffer_.bytes());
  if (taken_ < sent)
    fail(std::make_exception_ptr(Error(Fault::truncated, "the message is longer than the buffer")));
  if (ticket || taken_ < sent) set_received_bytes(status_, taken_);
  if (ticket) {
    record_.start();
    landing_.give_back();
    transfer_ = engine().exchange().claim(*ticket, status_.MPI_TAG, buffer_, gate_);
    stage_ = Stage::transferring;
  } else {
    stage_ = landing_.in_place() || taken_ == 0 ? Stage::over : Stage::landed;
    if (landing_.on_gpu() && taken_ > 0)
      report(Route::native, "the sender is on another node, and the host MPI is GPU-aware");
  }
}

State Receive::unload() {
  const layout::Buffer payload = landing_.payload(taken_);
  // Queueing behind the default stream is quicker than asking it, if the caller waits anyway.
  if (!blocking_ || gate_asked_ ||
      !layout::copy_behind_default_stream({payload}, {buffer_}, taken_, upload_)) {
    if (!gate_.satisfied()) return State::with_ferry;
    layout::copy({payload}, {buffer_}, taken_, upload_);
  }
  if (!buffer_.touches_gpu()) return State::complete;
  if (blocking_) gpu::submit_streams();
  stage_ = Stage::uploading;
  if (!landing_.on_gpu())
    report(taken_ <= settings().eager_limit ? Route::eager : Route::staged, "it came as ordinary data");
  return State::with_ferry;
}

State Receive::step() {
  if (stage_ == Stage::posted && !test_native()) {
    // The wait for the message hides the question to the default stream.
    if ((!blocking_ || expects_ticket()) && !std::exchange(gate_asked_, true)) gate_.look_ahead();
    return State::with_mpi;
  }
  switch (stage_) {
    case Stage::landed: return unload();
    case Stage::uploading: return upload_.done() ? State::complete : State::with_ferry;
    case Stage::transferring:
      if (!transfer_->complete) return State::with_ferry;
      fail(transfer_->failure);
      entry_ = transfer_->entry();
      return State::complete;
    default: return State::complete;
  }
}

std::unique_ptr<Receive> prepare_receive(const datatype::Data& data, const Envelope& from, bool blocking) {
  check_envelope(engine().job(), from, true);
  if (from.rank == MPI_PROC_NULL) return std::make_unique<Receive>(datatype::Data{}, from.comm, blocking);
  check_data(data);
  const route::Job& job = engine().job();
  const bool native = job.terms().native != 0 && from.rank != MPI_ANY_SOURCE &&
                      job.reaches_natively(Communicator::of(from.comm).job_rank(from.rank));
  return std::make_unique<Receive>(data, from.comm, blocking, native);
}

std::unique_ptr<Receive> start_receive(const datatype::Data& data, const Envelope& from) {
  auto receive = prepare_receive(data, from, false);
  receive->start(from);
  if (receive->refused()) std::rethrow_exception(receive->failure());
  if (receive->expects_ticket()) engine().note_start(data.bytes());
  return receive;
}

}  // namespace ferry::message
