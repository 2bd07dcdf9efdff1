// Probes, and receives of probed messages.
#include "p2p/completion.hpp"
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

// The host MPI's own call, under no lock. Returns false if that cannot settle it.
bool probe_in_host_mpi(const Envelope& from, int* flag, MPI_Status* user_status) {
  if (!quiet() || from.comm == MPI_COMM_NULL || (flag == nullptr && engine().user_threads)) return false;
  MPI_Status status = empty_status();
  {
    const MatchingScope matching(from.comm);
    if (unexpected_queue().has_any_on(from.comm)) return false;
    tell_helper(Doorbell::matching);
    pass_on(flag == nullptr ? PMPI_Probe(from.rank, from.tag, from.comm, &status)
                            : PMPI_Iprobe(from.rank, from.tag, from.comm, flag, &status));
  }
  if (flag != nullptr && *flag == 0) {
    poll_without_waiting();
    return true;
  }
  if (received_bytes(status) == transport::ticket_bytes) return false;
  copy_status(status, user_status);
  return true;
}

}  // namespace

int probe(const Envelope& from, int* flag, MPI_Message* message, MPI_Status* status) {
  if (message == nullptr && probe_in_host_mpi(from, flag, status)) return MPI_SUCCESS;
  const Lock lock;
  std::optional<MPI_Status> found;
  const auto look = [&] {
    const MatchingScope matching(from.comm);
    found = message != nullptr ? unexpected_queue().match(from, message) : unexpected_queue().probe(from);
    return found.has_value();
  };
  if (flag == nullptr) {
    drive(look);
  } else {
    advance();
    *flag = look() ? 1 : 0;
  }
  if (found) copy_status(*found, status);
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
