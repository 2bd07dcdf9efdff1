// Probes, and receives of probed messages.
#include "p2p/receive.hpp"
#include "runtime/errors.hpp"

namespace ferry::p2p {
namespace {

std::unique_ptr<Receive> start_matched(const Data& data, MPI_Message* message, MPI_Comm comm, bool blocking) {
  if (*message == MPI_MESSAGE_NO_PROC) {
    *message = MPI_MESSAGE_NULL;
    return start_receive(data, {MPI_PROC_NULL, MPI_ANY_TAG, comm});
  }
  auto receive = std::make_unique<Receive>(data, comm, nullptr, blocking);
  receive->start(unexpected_queue().take_matched(message));
  return receive;
}

// The message's communicator is where its errors go.
template <class Run>
int with_message(const char* call, const MPI_Message* message, const Run& run) {
  if (message == nullptr || *message == MPI_MESSAGE_NULL) throw Error(Fault::request, "the message is null");
  const Lock lock;
  MPI_Comm comm = unexpected_queue().comm_of(*message);
  if (comm == MPI_COMM_NULL) comm = world_is_running() ? MPI_COMM_WORLD : engine().job.alone();
  const CommunicatorRef held(Communicator::of(comm));
  try {
    return run(comm);
  } catch (...) {
    return raise(call, comm, std::current_exception());
  }
}

}  // namespace

int probe(const Envelope& from, int* flag, MPI_Message* message, MPI_Status* status) {
  const Lock lock;
  std::optional<MPI_Status> found;
  const auto look = [&] {
    found = message != nullptr ? unexpected_queue().match(from, message) : unexpected_queue().probe(from);
    return found.has_value();
  };
  if (flag == nullptr) {
    drive(look);
  } else {
    advance();
    *flag = look() ? 1 : 0;
  }
  if (found && status != MPI_STATUS_IGNORE) {
    found->MPI_ERROR = status->MPI_ERROR;
    *status = *found;
  }
  return MPI_SUCCESS;
}

int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Status* status) {
  return with_message(call, message,
                      [&](MPI_Comm comm) { return start_matched(data, message, comm, true)->wait(status); });
}

int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Request* request) {
  return with_message(call, message, [&](MPI_Comm comm) {
    return engine().requests.issue(comm, request, [&] { return start_matched(data, message, comm, false); });
  });
}

}  // namespace ferry::p2p
