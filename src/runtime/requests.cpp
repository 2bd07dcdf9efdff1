#include "runtime/requests.hpp"

#include <algorithm>
#include <mutex>

#include "runtime/engine.hpp"
#include "runtime/errors.hpp"

namespace ferry {

namespace {

std::uint8_t own_shard() {
  static constinit std::atomic<unsigned> threads{0};
  [[gnu::tls_model("initial-exec")]] thread_local constinit unsigned number = 0;
  if (number == 0) number = ++threads;
  return number % tuning::request_shards;
}

}  // namespace

void Requests::close() { std::ranges::for_each(all_, discard); }

void Requests::outdate_handles() {
  for (Request& request : all_) request.outdated = true;
  for (Shard& shard : shards_) {
    const std::lock_guard guard(shard.lock);
    for (; shard.first != nullptr; shard.first = shard.first->next_spare) discard(*shard.first);
  }
}

void Requests::free_outdated_handles() {
  for (Request& request : all_) {
    if (request.outdated) discard(request);
  }
}

[[gnu::noinline]] void Requests::discard(Request& request) {
  MPI_Request handle = request.handle.exchange(MPI_REQUEST_NULL);
  if (handle != MPI_REQUEST_NULL) free_own_request(&handle);
}

void Requests::enter(Table& table, Request& request) {
  std::size_t place = hash_of(request.handle);
  while (table[place % table.size()] != nullptr) ++place;
  table[place % table.size()] = &request;
}

[[gnu::noinline]] Request& Requests::add_request() {
  const Lock lock;
  MPI_Request handle = MPI_REQUEST_NULL;
  check_mpi(PMPI_Recv_init(nullptr, 0, MPI_BYTE, engine().job.rank(), 0, engine().job.control(), &handle));
  Request& request = all_.emplace_back();
  request.handle = handle;
  request.shard = shared_ ? own_shard() : 0;
  if (2 * all_.size() <= tables_.back().size()) {
    enter(tables_.back(), request);
    return request;
  }
  Table& larger = tables_.emplace_back(4 * tables_.back().size());
  for (Request& each : all_) {
    if (each.handle != MPI_REQUEST_NULL) enter(larger, each);
  }
  table_ = &larger;
  return request;
}

[[gnu::noinline]] Request& Requests::create_in_shard(MPI_Comm comm) {
  CommunicatorRef hold(Communicator::of(comm));
  Request* request = nullptr;
  {
    Shard& shard = shards_[shared_ ? own_shard() : 0];
    const std::lock_guard guard(shard.lock);
    if (shard.first != nullptr) request = std::exchange(shard.first, shard.first->next_spare);
  }
  if (request == nullptr) request = &add_request();
  request->in_use = true;
  request->comm = std::move(hold);
  return *request;
}

int Requests::issue_persistent(MPI_Comm comm, MPI_Request* handle, Request::Start start,
                               std::function<bool(Request&)> start_on_host) {
  issue(comm, handle, [] { return nullptr; });
  find(*handle)->start = std::move(start);
  find(*handle)->start_on_host = std::move(start_on_host);
  return MPI_SUCCESS;
}

[[gnu::noinline]] void Requests::release_to_shard(Request& request) {
  request.operation.reset();
  request.start = nullptr;
  request.start_on_host = nullptr;
  request.comm = CommunicatorRef();
  request.in_use = false;
  Shard& shard = shards_[request.shard];
  const std::lock_guard guard(shard.lock);
  if (request.outdated.load(std::memory_order_relaxed)) return discard(request);
  request.next_spare = std::exchange(shard.first, &request);
}

void Requests::detach(Request& request) {
  detached_.push_back(&request);
  count_watched(1);
  if (request.operation->is_receive()) ++detached_receives_;
}

// A request stays in the queue while it is polled, since that may give up the lock.
void Requests::poll_detached() {
  if (engine().closing || !may_call_mpi() || current_round == Round::inside_host_mpi) return;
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
  for (Request& request : all_) {
    if (request.start && request.comm.handle() == comm) request.comm = CommunicatorRef();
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
