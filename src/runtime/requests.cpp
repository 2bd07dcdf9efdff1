#include "runtime/requests.hpp"

#include <algorithm>

#include "runtime/engine.hpp"
#include "runtime/errors.hpp"

namespace ferry {

void Requests::close() {
  for (auto& [handle, request] : by_handle_) PMPI_Request_free(&request.handle);
}

void Requests::outdate_handles() {
  for (Request* request : std::exchange(spare_, {})) discard(*request);
  for (auto& [handle, request] : by_handle_) request.outdated = true;
}

void Requests::free_outdated_handles() {
  for (auto next = by_handle_.begin(); next != by_handle_.end();) {
    const auto entry = next++;
    if (entry->second.outdated)
      PMPI_Request_free(&without_handle_.emplace_back(by_handle_.extract(entry)).mapped().handle);
  }
}

void Requests::discard(Request& request) {
  MPI_Request handle = request.handle;
  if (by_handle_.erase(handle) > 0) PMPI_Request_free(&handle);
}

Request& Requests::create(MPI_Comm comm) {
  CommunicatorRef hold(Communicator::of(comm));
  if (spare_.empty()) {
    MPI_Request handle = MPI_REQUEST_NULL;
    check_mpi(PMPI_Recv_init(nullptr, 0, MPI_BYTE, engine().job.rank(), 0, engine().job.control(), &handle));
    spare_.push_back(&by_handle_[handle]);
    spare_.back()->handle = handle;
  }
  Request& request = *spare_.back();
  spare_.pop_back();
  request.in_use = true;
  request.comm = std::move(hold);
  return request;
}

int Requests::issue_persistent(MPI_Comm comm, MPI_Request* handle, Request::Start start) {
  issue(comm, handle, [] { return nullptr; });
  find(*handle)->start = std::move(start);
  return MPI_SUCCESS;
}

Request* Requests::find(MPI_Request handle) {
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() && found->second.in_use ? &found->second : nullptr;
}

void Requests::release(Request& request) {
  request.operation.reset();
  request.start = nullptr;
  request.comm = CommunicatorRef();
  request.in_use = false;
  if (request.outdated) return discard(request);
  spare_.push_back(&request);
}

void Requests::detach(Request& request) {
  detached_.push_back(&request);
  count_watched(1);
  if (request.operation->is_receive()) ++detached_receives_;
}

// A request stays in the queue while it is polled, since that may give up the lock.
void Requests::poll_detached() {
  if (engine().closing) return;
  for (std::size_t left = tuning::freed_requests_per_round; left > 0 && !detached_.empty(); --left) {
    Request& request = *detached_.front();
    const bool complete = request.operation->poll() == State::complete;
    detached_.pop_front();
    if (!complete) {
      detached_.push_back(&request);
      left = std::min(left, detached_.size());
      continue;
    }
    // Nobody is left to return the error to; explaining it puts it on standard error.
    if (request.operation->failed()) explain("a freed request", request.operation->error());
    if (request.operation->is_receive()) --detached_receives_;
    count_watched(-1);
    release(request);
  }
}

bool Requests::has_detached_on(MPI_Comm comm) const {
  return std::ranges::any_of(detached_,
                             [&](const Request* request) { return request->comm.handle() == comm; });
}

void Requests::forget_communicator(MPI_Comm comm) {
  for (auto& [handle, request] : by_handle_) {
    if (request.comm.handle() == comm) request.comm = CommunicatorRef();
  }
}

bool Requests::detached_receive_moving() {
  for (std::size_t i = 0; i < detached_.size(); ++i) {
    Operation& operation = *detached_[i]->operation;
    if (operation.is_receive() && operation.poll() == State::with_ferry) return true;
  }
  return false;
}

}  // namespace ferry
