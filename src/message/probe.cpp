// Probes, and receives of probed messages.
#include "message/errors.hpp"
#include "message/point_to_point.hpp"
#include "message/receive.hpp"

namespace ferry::message {
namespace {

std::unique_ptr<Receive> start_matched(const Data& data, MPI_Message* message, MPI_Comm comm, bool blocking) {
  if (*message == MPI_MESSAGE_NO_PROC) {
    const Envelope nobody{MPI_PROC_NULL, MPI_ANY_TAG, comm};
    *message = MPI_MESSAGE_NULL;
    return start_receive(data, nobody);
  }
  check_data(data);
  auto receive = std::make_unique<Receive>(data, comm, blocking);
  auto arrival = engine().arrivals().take_matched(message);
  if (!arrival) arrival = Arrival{Hold(), empty_status(), std::exchange(*message, MPI_MESSAGE_NULL)};
  receive->start(std::move(*arrival));
  return receive;
}

// The message's communicator is where its errors go.
template <class Run>
int with_message(const char* call, const MPI_Message* message, const Run& run) {
  if (message == nullptr || *message == MPI_MESSAGE_NULL) throw Error(Fault::request, "the message is null");
  Engine::Lock lock(engine());
  MPI_Comm comm = engine().arrivals().comm_of(*message);
  if (comm == MPI_COMM_NULL) comm = world_is_running() ? MPI_COMM_WORLD : MPI_COMM_SELF;
  const Hold hold(Communicator::of(comm));
  try {
    return run(lock, hold.handle());
  } catch (...) {
    return raise(call, hold.handle(), std::current_exception());
  }
}

}  // namespace

int probe(const Envelope& from, int* flag, MPI_Message* message, MPI_Status* status) {
  Engine::Lock lock(engine());
  std::optional<MPI_Status> found;
  const auto look = [&] {
    found = message != nullptr ? engine().arrivals().match(from, message) : engine().arrivals().probe(from);
    return found.has_value();
  };
  if (flag == nullptr) {
    lock.drive(look);
  } else {
    engine().advance();
    *flag = look() ? 1 : 0;
  }
  if (found && status != MPI_STATUS_IGNORE) {
    found->MPI_ERROR = status->MPI_ERROR;
    *status = *found;
  }
  return MPI_SUCCESS;
}

int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Status* status) {
  return with_message(call, message, [&](Engine::Lock& lock, MPI_Comm comm) {
    return finish(lock, *start_matched(data, message, comm, true), status);
  });
}

int receive_matched(const char* call, const Data& data, MPI_Message* message, MPI_Request* request) {
  return with_message(call, message, [&](Engine::Lock&, MPI_Comm comm) {
    return issue(comm, request, [&] { return start_matched(data, message, comm, false); });
  });
}

}  // namespace ferry::message
