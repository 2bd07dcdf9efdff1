#pragma once
#include <deque>
#include <functional>
#include <unordered_map>

#include "runtime/communicator.hpp"
#include "runtime/operation.hpp"

namespace ferry {

struct Request {
  using Start = std::function<std::unique_ptr<Operation>()>;

  MPI_Request handle = MPI_REQUEST_NULL;
  bool in_use = false;
  bool outdated = false;  // its handle is from the job before, and is not reused
  CommunicatorRef comm;
  Start start;                           // set for a persistent request
  std::unique_ptr<Operation> operation;  // null while that is inactive
};

// The requests that Ferry carries out. The user holds a real handle for each: a persistent receive of the
// host MPI's that is never started. Handles are reused, so they cost nothing.
class Requests {
 public:
  void close();
  // For when the job has been replaced. Only requests that are in use keep their handles.
  void outdate_handles();
  // Frees those too, so that their communicator can go. The user must have finished with them.
  void free_outdated_handles();

  // Gives the user a request for the operation that `start` returns. Its errors go to `comm`'s handler.
  template <class Start>
  int issue(MPI_Comm comm, MPI_Request* handle, const Start& start) {
    if (handle == nullptr) throw Error(Fault::request, "the request is null");
    Request& request = create(comm);
    try {
      request.operation = start();
    } catch (...) {
      release(request);
      throw;
    }
    *handle = request.handle;
    return MPI_SUCCESS;
  }
  int issue_persistent(MPI_Comm comm, MPI_Request* handle, Request::Start start);

  // Null for the host MPI's own requests.
  Request* find(MPI_Request handle);
  void release(Request& request);
  // For a communicator that is disconnected under inactive requests, which can then only be freed.
  void forget_communicator(MPI_Comm comm);

  // For a request that the user frees while it is active.
  void detach(Request& request);
  // The service that completes those.
  void poll_detached();
  bool has_detached() const { return !detached_.empty(); }
  bool has_detached_sends() const { return std::ssize(detached_) > detached_receives_; }
  bool has_detached_on(MPI_Comm comm) const;
  // Needs no lock.
  bool has_detached_receives() const { return detached_receives_.load(std::memory_order_relaxed) > 0; }
  // Whether a detached receive has its message, and has not yet delivered it.
  bool detached_receive_moving();

 private:
  using ByHandle = std::unordered_map<MPI_Request, Request>;

  Request& create(MPI_Comm comm);
  void discard(Request& request);

  ByHandle by_handle_;
  std::vector<ByHandle::node_type> without_handle_;
  std::vector<Request*> spare_;
  std::deque<Request*> detached_;
  std::atomic<int> detached_receives_{0};
};

}  // namespace ferry
