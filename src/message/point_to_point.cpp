#include "message/point_to_point.hpp"

#include "datatype/contents.hpp"
#include "layout/host_copy.hpp"
#include "message/plain_receive.hpp"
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
  const bool plain = is_surely_plain_send(mode, data, to);
  if (plain && engine().quiet()) return native_send(mode, data, to);
  Engine::Lock lock(engine());
  return finish(lock, *(plain ? start_send : start_own_send)(lock, mode, data, to, true), MPI_STATUS_IGNORE);
}

int isend(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const bool plain = is_surely_plain_send(mode, data, to);
  if (plain && engine().quiet()) return native_isend(mode, data, to, request);
  Engine::Lock lock(engine());
  if (!plain) return issue(to.comm, request, [&] { return start_own_send(lock, mode, data, to, false); });
  clear_the_way(lock, to);
  return native_isend(mode, data, to, request);
}

int send_init(Mode mode, const Data& data, const Envelope& to, MPI_Request* request) {
  const Engine::Lock lock(engine());
  if (is_plain_send(mode, data, to)) {
    pass_on(native_send_init(mode, data, to, request));
    engine().requests().native_sends().insert_or_assign(*request, to);
    return MPI_SUCCESS;
  }
  check_envelope(engine().job(), to, false);
  return issue_persistent(to.comm, request, [mode, kept = KeptData(data), to](Engine::Lock& held) {
    return start_send(held, mode, kept.get(), to, false);
  });
}

int receive(const Data& data, const Envelope& from, MPI_Status* status) {
  if (engine().may_block_in_receive() && is_plain_receive(data)) return receive_plainly(data, from, status);
  Engine::Lock lock(engine());
  const auto receive = prepare_receive(data, from, true);
  receive->start(from);
  return finish(lock, *receive, status);
}

int ireceive(const Data& data, const Envelope& from, MPI_Request* request) {
  const Engine::Lock lock(engine());
  return issue(from.comm, request, [&] { return start_any_receive(data, from); });
}

int receive_init(const Data& data, const Envelope& from, MPI_Request* request) {
  const Engine::Lock lock(engine());
  check_envelope(engine().job(), from, true);
  return issue_persistent(from.comm, request, [kept = KeptData(data), from](Engine::Lock&) {
    return start_any_receive(kept.get(), from);
  });
}

}  // namespace ferry::message
