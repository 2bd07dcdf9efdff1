#pragma once
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "message/communicator.hpp"
#include "message/operation.hpp"

namespace ferry::message {

class EngineLock;

struct Request {
  using Start = std::function<std::unique_ptr<Operation>(EngineLock&)>;

  MPI_Request handle = MPI_REQUEST_NULL;
  bool in_use = false;
  bool outdated = false;  // its handle is from the job before, and is not reused
  Hold comm;
  Start start;                           // set for a persistent request
  std::unique_ptr<Operation> operation;  // null while that is inactive
};

// The requests that Ferry carries out. The user holds a real handle for each: a persistent
// receive of the host MPI's that is never started. Handles are reused, so they cost nothing.
class Requests {
 public:
  explicit Requests(const route::Job& job) : job_(job) {}
  void close();
  // For when the job has been replaced. Only requests that are in use keep their handles.
  void outdate_handles();
  // Frees those too, so that their communicator can go. The user must have finished with them.
  void free_outdated_handles();

  Request& create(MPI_Comm comm);
  // Null for the host MPI's own requests.
  Request* find(MPI_Request handle);
  void release(Request& request);

  // Where each of the host MPI's own persistent sends goes, so that starting one overtakes nothing.
  std::unordered_map<MPI_Request, Envelope>& native_sends() { return native_sends_; }

  // For a request that the user frees while it is active.
  void detach(Request& request);
  void poll_detached();
  bool has_detached() const { return !detached_.empty(); }
  bool has_detached_sends() const { return std::ssize(detached_) > detached_receives_; }
  bool has_detached_on(MPI_Comm comm) const;
  // For a communicator that is disconnected under inactive requests, which can then only be freed.
  void forget_communicator(MPI_Comm comm);
  // Needs no lock.
  bool has_detached_receives() const { return detached_receives_.load(std::memory_order_relaxed) > 0; }
  // Whether a detached receive has its message, and has not yet delivered it.
  bool detached_receive_moving();

 private:
  void discard(Request& request);

  const route::Job& job_;
  using ByHandle = std::unordered_map<MPI_Request, Request>;
  ByHandle by_handle_;
  std::vector<ByHandle::node_type> without_handle_;
  std::vector<Request*> spare_;
  std::unordered_map<MPI_Request, Envelope> native_sends_;
  std::deque<Request*> detached_;
  std::atomic<int> detached_receives_{0};
};

}  // namespace ferry::message
