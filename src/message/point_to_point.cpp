#include "message/point_to_point.hpp"

#include <cstring>

#include "datatype/contents.hpp"
#include "layout/host_copy.hpp"
#include "message/receive.hpp"
#include "support/mapping.hpp"

namespace ferry::message {
namespace {

// A persistent request's buffer, whose datatype the user may free.
class KeptData {
 public:
  explicit KeptData(const Data& data) : data_(data) {
    check_data(data);
    if (datatype::is_predefined(data.type)) return;
    pass_on(PMPI_Type_dup(data.type, &data_.type));
    type_ = std::make_shared<OwnedType>(data_.type);
  }
  const Data& get() const { return data_; }

 private:
  Data data_;
  std::shared_ptr<OwnedType> type_;
};

// For one thread at a time. What Open MPI writes past a truncated receive falls on pages that are
// otherwise never touched, which is quicker than a type with a gap.
void* roomy_landing() {
  static const auto* const room = new Mapping(64 * MiB);
  return pointer_to(room->start());
}

// The common host receive: it blocks in the host MPI, and takes the lock only for a ticket.
int receive_plain(const Data& data, std::size_t capacity, const Envelope& from, MPI_Status* user_status) {
  const bool in_place = capacity >= route::ticket_bytes;
  const Data target = in_place ? data : Data{roomy_landing(), route::ticket_bytes, MPI_BYTE};
  MPI_Status own_status;
  MPI_Status& status = user_status == MPI_STATUS_IGNORE ? own_status : *user_status;
  pass_on(FERRY_LARGE(PMPI_Recv)(target.writable(), native_count(target.count), target.type, from.rank,
                                 from.tag, from.comm, &status));
  const std::size_t sent = received_bytes(status);
  if (sent == route::ticket_bytes &&
      std::memcmp(target.pointer, engine().job().secret().data(), sizeof(route::Secret)) == 0) {
    Engine::Lock lock(engine());
    Arrival arrival{Hold(), status};
    std::memcpy(arrival.bytes.data(), target.pointer, route::ticket_bytes);
    explicit_bzero(target.writable(), sizeof(route::Secret));
    Receive receive(data, from.comm, true);
    receive.start(std::move(arrival));
    return finish(lock, receive, user_status);
  }
  if (in_place) return MPI_SUCCESS;
  if (capacity > 0) std::memcpy(data.writable(), target.pointer, std::min(sent, capacity));
  if (sent <= capacity) return MPI_SUCCESS;
  set_received_bytes(status, capacity);
  throw Error(Fault::truncated, "the message is longer than the buffer");
}

bool is_plain_receive(const Data& data) {
  if (!data.valid() || (data.pointer == nullptr && data.count > 0)) return false;
  const datatype::Analysis& type = datatype::analysis_of(data.type);
  return type.dense() && ticket_survives(type) && !data.touches_gpu();
}

}  // namespace

int finish(Engine::Lock& lock, Operation& operation, MPI_Status* status) {
  lock.complete(operation);
  operation.give_status(status);
  if (operation.failure()) std::rethrow_exception(operation.failure());
  return MPI_SUCCESS;
}

int issue_persistent(MPI_Comm comm, MPI_Request* handle, Request::Start start) {
  issue(comm, handle, [] { return nullptr; });
  engine().requests().find(*handle)->start = std::move(start);
  return MPI_SUCCESS;
}

int send(Mode mode, const Data& data, const Envelope& to) {
  const bool plain = is_plain_send(mode, data, to);
  if (plain && engine().quiet()) return native_send(mode, data, to);
  Engine::Lock lock(engine());
  return finish(lock, *(plain ? start_send : start_own_send)(lock, mode, data, to, true), MPI_STATUS_IGNORE);
}

int isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const bool plain = is_plain_send(mode, data, to);
  if (plain && engine().quiet()) return native_isend(mode, data, to, request);
  Engine::Lock lock(engine());
  if (!plain) return issue(to.comm, request, [&] { return start_own_send(lock, mode, data, to, false); });
  clear_the_way(lock, to);
  return native_isend(mode, data, to, request);
}

int send_init(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  if (is_plain_send(mode, data, to)) return native_send_init(mode, data, to, request);
  const Engine::Lock lock(engine());
  check_envelope(engine().job(), to, false);
  return issue_persistent(to.comm, request, [mode, kept = KeptData(data), to](Engine::Lock& held) {
    return start_send(held, mode, kept.get(), to, false);
  });
}

int receive(const Data& data, const Envelope& from, MPI_Status* status) {
  if (engine().may_block_in_receive() && is_plain_receive(data))
    return receive_plain(data, data.bytes(), from, status);
  Engine::Lock lock(engine());
  const auto receive = prepare_receive(data, from, true);
  receive->start(from);
  return finish(lock, *receive, status);
}

int ireceive(const Data& data, const Envelope& from, MPI_Request* request) {
  const Engine::Lock lock(engine());
  return issue(from.comm, request, [&] { return start_receive(data, from); });
}

int receive_init(const Data& data, const Envelope& from, MPI_Request* request) {
  const Engine::Lock lock(engine());
  check_envelope(engine().job(), from, true);
  return issue_persistent(from.comm, request, [kept = KeptData(data), from](Engine::Lock&) {
    return start_receive(kept.get(), from);
  });
}

}  // namespace ferry::message
