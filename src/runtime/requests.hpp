#pragma once
#include <deque>
#include <functional>

#include "compat/truncation.hpp"
#include "runtime/communicator.hpp"
#include "runtime/operation.hpp"
#include "support/spin_lock.hpp"

namespace ferry {

// A message of host memory, which needs no operation and no lock unless a ticket comes in its place. See
// p2p/host_message.hpp.
struct HostMessage {
  // A thread takes a `watched` one by making it `held`. The others are its owner's alone.
  enum class Stage : std::uint8_t { none, watched, held, sending, ended };

  std::atomic<Stage> stage{Stage::none};
  int code = MPI_SUCCESS;
  MPI_Request request = MPI_REQUEST_NULL;
  void* start = nullptr;  // of a receive's array
  std::size_t capacity = 0;
  std::byte* first_byte = nullptr;  // where the host MPI puts it: there, or in `landing`
  MPI_Status status{};
  alignas(
      16) std::array<std::byte, compat::short_room> landing;  // else it keeps what a ticket would overwrite
};

struct alignas(64) Request {
  using Start = std::function<std::unique_ptr<Operation>()>;

  std::atomic<MPI_Request> handle{MPI_REQUEST_NULL};
  bool in_use = false;
  std::atomic<bool> outdated{false};  // its handle is from the job before, and is not reused
  std::uint8_t shard = 0;
  Request* next_spare = nullptr;
  CommunicatorRef comm;
  std::unique_ptr<Operation> operation;  // null while it is inactive, or a host message
  HostMessage message;
  // Set for a persistent request. The second needs no lock, and returns false if the first must serve.
  Start start;
  std::function<bool(Request&)> start_on_host;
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

  // These three need no lock, but for releasing one that is persistent or has an operation.
  // Its errors go to `comm`'s handler.
  [[gnu::always_inline]] Request& create(MPI_Comm comm) {
    Request* const request = shared_ ? nullptr : shards_[0].first;
    if (request == nullptr) return create_in_shard(comm);
    request->comm = CommunicatorRef(Communicator::of(comm));
    shards_[0].first = request->next_spare;
    request->in_use = true;
    return *request;
  }

  // Null for the host MPI's own requests.
  [[gnu::always_inline]] Request* find(MPI_Request handle) const {
    const Table& table = *table_.load(std::memory_order_acquire);
    for (std::size_t place = hash_of(handle);; ++place) {
      Request* const request = table[place & (table.size() - 1)].load(std::memory_order_acquire);
      if (request == nullptr || handle == MPI_REQUEST_NULL) return nullptr;
      if (request->handle.load(std::memory_order_relaxed) == handle)
        return request->in_use ? request : nullptr;
    }
  }

  [[gnu::always_inline]] void release(Request& request) {
    if (shared_ || request.operation || request.start || request.outdated.load(std::memory_order_relaxed))
      return release_to_shard(request);
    request.comm = CommunicatorRef();
    request.in_use = false;
    request.next_spare = std::exchange(shards_[0].first, &request);
  }

  // Before several threads may make and release requests at once.
  void share() { shared_ = true; }

  // Gives the user a request for the operation that `start` returns.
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
    *handle = request.handle.load(std::memory_order_relaxed);
    return MPI_SUCCESS;
  }
  int issue_persistent(MPI_Comm comm, MPI_Request* handle, Request::Start start,
                       std::function<bool(Request&)> start_on_host = nullptr);

  // Every one that there has been, whether or not it is in use.
  std::deque<Request>& all() { return all_; }
  // For a communicator that is disconnected under inactive requests, which can then only be freed.
  void forget_communicator(MPI_Comm comm);

  // For a request that the user frees while it is active.
  void detach(Request& request);
  // The service that completes those.
  void poll_detached();
  bool has_detached() const { return !detached_.empty(); }
  bool has_detached_sends() const { return std::ssize(detached_) > detached_receives_; }
  bool has_detached_on(MPI_Comm comm) const;
  // Needs no lock. Without any, this thread sees the data of those that others have completed.
  bool has_detached_receives() const { return detached_receives_.load(std::memory_order_acquire) > 0; }
  // Whether a detached receive has its message, and has not yet delivered it.
  bool detached_receive_moving();

 private:
  // Each thread keeps to one list of spare requests, so that threads seldom meet.
  struct alignas(64) Shard {
    SpinLock lock;
    Request* first = nullptr;
  };
  // Open addressing, by handle. Entries are only added, and a table that is outgrown is kept for its readers.
  using Table = std::vector<std::atomic<Request*>>;

  static std::size_t hash_of(MPI_Request handle) {
    return std::hash<MPI_Request>()(handle) * 0x9E3779B97F4A7C15 >> 32U;
  }
  Request& create_in_shard(MPI_Comm comm);
  void release_to_shard(Request& request);
  Request& add_request();
  static void enter(Table& table, Request& request);
  static void discard(Request& request);

  std::atomic<bool> shared_{false};
  std::deque<Request> all_;
  std::array<Shard, tuning::request_shards> shards_;
  std::deque<Table> tables_;
  std::atomic<const Table*> table_{&tables_.emplace_back(1)};
  std::deque<Request*> detached_;
  std::atomic<int> detached_receives_{0};
};

}  // namespace ferry
