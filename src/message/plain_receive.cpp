#include "message/plain_receive.hpp"

#include <cstring>

#include "message/point_to_point.hpp"

namespace ferry::message {
namespace {

// For one thread at a time. What Open MPI writes past a truncated receive falls on pages that are
// otherwise never touched, which is quicker than a type with a gap.
void* roomy_landing() {
  static const auto* const room = new Mapping(64 * MiB);
  return pointer_to(room->start());
}

bool starts_with_secret(const void* landed, std::size_t bytes = sizeof(route::Secret)) {
  return std::memcmp(landed, engine().job().secret().data(), bytes) == 0;
}

// Wipes the secret, lest it be taken for a later ticket.
std::optional<Arrival> ticket_at(void* landed, const MPI_Status& status, std::size_t sent) {
  if (sent != route::ticket_bytes || !engine().job().takes_tickets() || !starts_with_secret(landed))
    return std::nullopt;
  Arrival arrival{Hold(), status};
  std::memcpy(arrival.bytes.data(), landed, route::ticket_bytes);
  explicit_bzero(landed, sizeof(route::Secret));
  return arrival;
}

// For a message that did not land in place.
void hand_on(const void* landed, std::size_t sent, void* user, std::size_t capacity, MPI_Status& status) {
  if (capacity > 0) std::memcpy(user, landed, std::min(sent, capacity));
  if (sent <= capacity) return;
  set_received_bytes(status, capacity);
  throw Error(Fault::truncated, "the message is longer than the buffer");
}

class PlainReceive final : public Operation, public Watched {
 public:
  PlainReceive(const Data& data, const Envelope& from)
      : user_(data.writable()), capacity_(data.bytes()), comm_(from.comm) {
    const Data target = capacity_ >= route::ticket_bytes ? data : small_.target();
    landing_ = target.writable();
    pass_on(FERRY_LARGE(PMPI_Irecv)(landing_, native_count(target.count), target.type, from.rank, from.tag,
                                    from.comm, &native_));
    engine().watchlist().add(*this);
  }
  ~PlainReceive() override { unwatch(); }

  void cancel() override {
    if (!posted_) return;
    cancel_asked_ = true;
    pass_on(PMPI_Cancel(&native_));
  }
  bool is_receive() const override { return true; }

  bool look_for_ticket() noexcept override {
    try {
      return starts_with_secret(landing_, sizeof(std::uint64_t)) && test_native();
    } catch (...) {
      fail(std::current_exception());
      return true;
    }
  }

 private:
  void unwatch() {
    if (std::exchange(posted_, false)) engine().watchlist().remove(*this);
  }

  bool test_native() {
    const route::ContextForHostMpi context;
    int done = 0;
    const int code = PMPI_Test(&native_, &done, &status_);
    if (code == MPI_SUCCESS && done == 0) return false;
    unwatch();
    if (code != MPI_SUCCESS) fail(std::make_exception_ptr(Raised{code}));
    int cancelled = 0;
    if (cancel_asked_) PMPI_Test_cancelled(&status_, &cancelled);
    if (cancelled == 0) land();
    return true;
  }

  // The user may have freed the datatype by now.
  void land() {
    const std::size_t sent = received_bytes(status_);
    auto arrival = failure() ? std::nullopt : ticket_at(landing_, status_, sent);
    if (!arrival && landing_ != user_) hand_on(landing_, sent, user_, capacity_, status_);
    if (!arrival) return;
    const RawBytes raw(capacity_);
    whole_ = std::make_unique<Receive>(Data{user_, raw.count(), raw.type()}, comm_, false);
    whole_->account(record_, {});
    whole_->start(std::move(*arrival));
  }

  State step() override {
    if (posted_ && !test_native()) return State::with_mpi;
    if (!whole_) return State::complete;
    const State state = whole_->poll();
    status_ = whole_->status();
    fail(whole_->failure());
    return state;
  }

  void* user_;
  std::size_t capacity_;
  MPI_Comm comm_;
  void* landing_;
  MPI_Request native_ = MPI_REQUEST_NULL;
  bool posted_ = true, cancel_asked_ = false;
  std::unique_ptr<Receive> whole_;
  SmallLanding small_;
};

}  // namespace

bool is_plain_receive(const Data& data) {
  if (!data.valid() || (data.pointer == nullptr && data.count > 0)) return false;
  if (gpu::was_on_gpu(address_of(data.pointer))) return false;  // saves a question to the driver
  const datatype::Analysis& type = datatype::analysis_of(data.type);
  return type.dense() && ticket_survives(type) && !data.touches_gpu();
}

int receive_plainly(const Data& data, const Envelope& from, MPI_Status* user_status) {
  const std::size_t capacity = data.bytes();
  const bool in_place = capacity >= route::ticket_bytes;
  const Data target = in_place ? data : Data{roomy_landing(), route::ticket_bytes, MPI_BYTE};
  MPI_Status own_status;
  MPI_Status& status = user_status == MPI_STATUS_IGNORE ? own_status : *user_status;
  pass_on(FERRY_LARGE(PMPI_Recv)(target.writable(), native_count(target.count), target.type, from.rank,
                                 from.tag, from.comm, &status));
  const std::size_t sent = received_bytes(status);
  if (auto arrival = ticket_at(target.writable(), status, sent)) {
    Engine::Lock lock(engine());
    Receive receive(data, from.comm, true);
    receive.start(std::move(*arrival));
    return finish(lock, receive, user_status);
  }
  if (!in_place) hand_on(target.pointer, sent, data.writable(), capacity, status);
  return MPI_SUCCESS;
}

std::unique_ptr<Operation> start_any_receive(const Data& data, const Envelope& from) {
  if (from.rank == MPI_PROC_NULL || !engine().arrivals().empty() || !is_plain_receive(data))
    return start_receive(data, from);
  return std::make_unique<PlainReceive>(data, from);
}

}  // namespace ferry::message
