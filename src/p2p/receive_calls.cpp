// The calls that start a receive.
#include "p2p/arguments.hpp"
#include "p2p/completion.hpp"
#include "p2p/host_message.hpp"
#include "p2p/native_array.hpp"
#include "p2p/receive.hpp"
#include "p2p/send_queue.hpp"

namespace ferry::p2p {
namespace {

[[gnu::always_inline]] inline bool can_be_host_message(const Data& data, const Envelope& from,
                                                       std::size_t& bytes) {
  return from.rank != MPI_PROC_NULL && from.comm != MPI_COMM_NULL && is_host_array(data, from.comm, bytes);
}

// Returns false, having done nothing, if it needs an operation.
[[gnu::always_inline]] inline bool issue_host_receive(const Data& data, const Envelope& from,
                                                      MPI_Request* handle) {
  std::size_t bytes = 0;
  if (!can_be_host_message(data, from, bytes) || handle == nullptr) return false;
  Request& request = engine().requests.create(from.comm);
  bool posted = false;
  try {
    posted = post_host_receive(request, data, bytes, from);
  } catch (...) {
    engine().requests.release(request);
    throw;
  }
  if (posted) *handle = request.handle.load(std::memory_order_relaxed);
  if (!posted) engine().requests.release(request);
  return posted;
}

[[gnu::noinline]] int issue_receive(const Data& data, const Envelope& from, MPI_Request* request) {
  const Lock lock;
  return engine().requests.issue(from.comm, request, [&] { return start_receive(data, from); });
}

// No probe may have taken the message, or take it while the host MPI's call waits.
[[gnu::always_inline]] inline bool host_mpi_may_block(MPI_Comm comm) {
  return quiet() && !engine().user_threads && !unexpected_queue().has_any_on(comm);
}

}  // namespace

bool can_block_in_host_mpi(const Data& data, const Envelope& from) {
  return host_mpi_may_block(from.comm) &&
         (from.rank == MPI_PROC_NULL ? is_accepted(data) && data.valid() : is_host_array(data, from.comm));
}

int block_in_host_mpi(const Data& data, const Envelope& from, MPI_Status* user_status) {
  const std::size_t capacity = data.bytes();
  const bool in_place = capacity >= transport::ticket_bytes;
  const Data target = in_place ? data : Data{compat::overrun_area(), transport::ticket_bytes};
  transport::TicketSized overwritten;
  if (from.rank != MPI_PROC_NULL) std::memcpy(overwritten.data(), target.pointer, overwritten.size());
  MPI_Status own_status;
  MPI_Status& status = user_status == MPI_STATUS_IGNORE ? own_status : *user_status;
  tell_helper(Doorbell::matching);
  pass_on(FERRY_LARGE(PMPI_Recv)(target.writable(), host_count(target.count), target.type, from.rank,
                                 from.tag, from.comm, &status));
  const std::size_t sent = received_bytes(status);
  if (const auto ticket =
          sent == transport::ticket_bytes ? transport::read_ticket(target.pointer) : std::nullopt) {
    std::memcpy(target.writable(), overwritten.data(), overwritten.size());
    const Lock lock;
    Receive receive(data, from.comm, nullptr, true);
    receive.start(*ticket, status);
    return receive.wait(user_status);
  }
  if (in_place) return MPI_SUCCESS;
  if (capacity > 0) std::memcpy(data.writable(), target.pointer, std::min(sent, capacity));
  if (sent <= capacity) return MPI_SUCCESS;
  set_received_bytes(status, capacity);
  throw Error(Fault::truncated, too_long);
}

std::unique_ptr<Receive> start_receive(const Data& data, const Envelope& from) {
  auto receive = std::make_unique<Receive>(data, from.comm, &from, false);
  receive->start(from);
  if (receive->refused()) receive->throw_if_failed();
  if (receive->expects_ticket()) note_transfer_started(data.bytes());
  return receive;
}

int receive(const Data& data, const Envelope& from, MPI_Status* status) {
  if (can_block_in_host_mpi(data, from)) return block_in_host_mpi(data, from, status);
  if (MPI_Request request = MPI_REQUEST_NULL;
      engine().user_threads && issue_host_receive(data, from, &request))
    return complete_one("MPI_Recv", &request, nullptr, status);
  const Lock lock;
  if (engine().job.agreed().native != 0 && helper_can_take_over() && host_mpi_may_block(from.comm)) {
    check_envelope(from, true);
    if (const auto array = NativeArray::of(data, from)) return array->receive(from, status);
  }
  Receive receive(data, from.comm, &from, true);
  receive.start(from);
  return receive.wait(status);
}

int ireceive(const Data& data, const Envelope& from, MPI_Request* request) {
  return issue_host_receive(data, from, request) ? MPI_SUCCESS : issue_receive(data, from, request);
}

int receive_init(const Data& data, const Envelope& from, MPI_Request* request) {
  const Lock lock;
  check_envelope(from, true);
  const datatype::KeptData kept = check_and_keep(data);
  std::function<bool(Request&)> on_host;
  if (std::size_t bytes = 0; can_be_host_message(data, from, bytes))
    on_host = [kept, bytes, from](Request& own) { return post_host_receive(own, kept.get(), bytes, from); };
  return engine().requests.issue_persistent(
      from.comm, request, [kept, from] { return start_receive(kept.get(), from); }, std::move(on_host));
}

}  // namespace ferry::p2p
