// The calls on requests that complete nothing.
#include "p2p/completion.hpp"
#include "p2p/host_message.hpp"
#include "runtime/errors.hpp"
#include "transport/stream/launch_queue.hpp"

namespace ferry::p2p {

Request* find_with_operation(MPI_Request handle) {
  Request* const request = engine().requests.find(handle);
  if (request != nullptr) make_operation_of(*request);
  return request;
}

int peek(MPI_Request handle, int* flag, MPI_Status* status) {
  const Lock lock;
  advance();
  const Request* request = find_with_operation(handle);
  if (request == nullptr || !request->operation)
    return unlocked([&] { return PMPI_Request_get_status(handle, flag, status); });
  *flag = request->operation->poll() == State::complete ? 1 : 0;
  if (*flag != 0) request->operation->give_status(status);
  submit_pending();
  return MPI_SUCCESS;
}

int has_completed(MPI_Request handle) {
  int flag = 0;
  peek(handle, &flag, MPI_STATUS_IGNORE);
  return flag;
}

int start_all(const char* call, Handles handles) {
  std::optional<Lock> lock;
  for (MPI_Request& handle : handles) {
    Request* request = engine().requests.find(handle);
    if (request == nullptr) {
      pass_on(PMPI_Start(&handle));
      continue;
    }
    try {
      if (!request->start || is_host_message(*request) || request->operation)
        throw Error(Fault::request, "the request is active, or is not persistent");
      if (request->start_on_host && request->start_on_host(*request)) continue;
      if (!lock) lock.emplace();
      request->operation = request->start();
    } catch (...) {
      return raise(call, request->comm.handle(), std::current_exception());
    }
  }
  return MPI_SUCCESS;
}

int cancel(MPI_Request* handle) {
  const Lock lock;
  const Request* request = handle == nullptr ? nullptr : find_with_operation(*handle);
  if (request == nullptr) return unlocked([&] { return PMPI_Cancel(handle); });
  if (request->operation) request->operation->cancel();
  return MPI_SUCCESS;
}

int free_request(MPI_Request* handle) {
  const Lock lock;
  Requests& requests = engine().requests;
  Request* request = handle == nullptr ? nullptr : find_with_operation(*handle);
  if (request == nullptr) return unlocked([&] { return PMPI_Request_free(handle); });
  *handle = MPI_REQUEST_NULL;
  if (request->operation) {
    requests.detach(*request);
    if (transport::call_burst.last_exit != 0) transport::call_burst.launch_at_exit();
    advance();
  } else {
    requests.release(*request);
  }
  return MPI_SUCCESS;
}

}  // namespace ferry::p2p
