// The calls on requests that complete nothing.
#include "message/engine.hpp"
#include "message/errors.hpp"
#include "message/send.hpp"
#include "message/waiting.hpp"

namespace ferry::message {

int peek(MPI_Request handle, int* flag, MPI_Status* status) {
  Engine::Lock lock(engine());
  engine().advance();
  const Request* request = engine().requests().find(handle);
  if (request == nullptr || !request->operation)
    return lock.without([&] { return PMPI_Request_get_status(handle, flag, status); });
  *flag = request->operation->poll() == State::complete ? 1 : 0;
  if (*flag != 0) request->operation->give_status(status);
  gpu::submit_streams();
  return MPI_SUCCESS;
}

int has_completed(MPI_Request handle) {
  int flag = 0;
  peek(handle, &flag, MPI_STATUS_IGNORE);
  return flag;
}

int start_all(const char* call, Handles handles) {
  Engine::Lock lock(engine());
  for (MPI_Request& handle : handles) {
    Request* request = engine().requests().find(handle);
    if (request == nullptr) {
      const auto& sends = engine().requests().native_sends();
      if (const auto send = sends.find(handle); send != sends.end()) clear_the_way(lock, send->second);
      pass_on(PMPI_Start(&handle));
      continue;
    }
    try {
      if (!request->start || request->operation)
        throw Error(Fault::request, "the request is active, or is not persistent");
      request->operation = request->start(lock);
    } catch (...) {
      return raise(call, request->comm.handle(), std::current_exception());
    }
  }
  return MPI_SUCCESS;
}

int cancel(MPI_Request* handle) {
  Engine::Lock lock(engine());
  const Request* request = handle == nullptr ? nullptr : engine().requests().find(*handle);
  if (request == nullptr) return lock.without([&] { return PMPI_Cancel(handle); });
  if (request->operation) request->operation->cancel();
  return MPI_SUCCESS;
}

int free_request(MPI_Request* handle) {
  Engine::Lock lock(engine());
  Requests& requests = engine().requests();
  Request* request = handle == nullptr ? nullptr : requests.find(*handle);
  if (request == nullptr) {
    if (handle != nullptr) requests.native_sends().erase(*handle);
    return lock.without([&] { return PMPI_Request_free(handle); });
  }
  *handle = MPI_REQUEST_NULL;
  if (request->operation) {
    requests.detach(*request);
    engine().advance();
  } else {
    requests.release(*request);
  }
  return MPI_SUCCESS;
}

}  // namespace ferry::message
