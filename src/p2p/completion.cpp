#include "p2p/completion.hpp"

#include <algorithm>
#include <vector>

#include "p2p/host_message.hpp"
#include "p2p/receive_buffer.hpp"
#include "runtime/errors.hpp"

namespace ferry::p2p {
namespace {

bool is_active(const Request* request) {
  return request != nullptr && (is_host_message(*request) || request->operation);
}

[[gnu::noinline]] void note_pending(const Request& request, HostProgress progress) {
  open_call->pending = &request;
  if (progress == HostProgress::has_operation) return;
  note_peer_wait();
  open_call->route = nullptr;
}

// One call's polling. It does without the lock until it meets an operation, and then keeps it.
class Poller {
 public:
  State poll(Request& request) {
    const HostProgress progress =
        is_host_message(request) ? test_host_message(request) : HostProgress::has_operation;
    if (progress == HostProgress::ended) return State::complete;
    if (progress == HostProgress::has_operation) lock();
    const State state =
        progress == HostProgress::pending ? State::with_mpi : request.operation->poll_for_call();
    if (open_call != nullptr && state != State::complete) note_pending(request, progress);
    return state;
  }
  void lock() {
    if (!lock_) lock_.emplace();
  }

  // Runs `look` until it succeeds, or for a test just once, with a round of progress.
  template <class Look>
  bool look_until(bool block, const Look& look) {
    for (unsigned polls = 0; !lock_; ++polls) {
      if (polls > 0 || !block) poll_without_waiting();
      const bool found = look();
      if (found && lock_) submit_pending();
      if (found || (!block && !lock_)) return found;
      if (polls > tuning::idle_rounds_before_yield && !lock_) sched_yield();
    }
    if (block) {
      drive(look);
      gpu::prepare_after_wait();
      return true;
    }
    advance();
    const bool found = look();
    submit_pending();
    return found;
  }

 private:
  std::optional<Lock> lock_;
};

// The host MPI's own blocking calls serve if nothing of Ferry's is in flight.
bool may_block_in_host_mpi() {
  tell_helper(Doorbell::matching);
  return quiet();
}

[[gnu::always_inline]] inline void recycle(Request& request, MPI_Request& handle) {
  if (request.start) return;
  handle = MPI_REQUEST_NULL;
  engine().requests.release(request);
}

inline int take_result(HostMessage& message, MPI_Status* status) {
  copy_status(message.status, status);
  message.stage.store(HostMessage::Stage::none, std::memory_order_relaxed);
  return message.code;
}

// Hands a completed request's result to the user, and returns its error code.
int retire(const char* call, Request& request, MPI_Request& handle, MPI_Status* status) {
  int code = MPI_SUCCESS;
  if (is_host_message(request)) {
    code = take_result(request.message, status);
  } else {
    request.operation->give_status(status);
    const std::exception_ptr failure = request.operation->error();
    request.operation.reset();
    if (failure) code = raise(call, request.comm.handle(), failure);
  }
  recycle(request, handle);
  return code;
}

// For MPI_Waitall: one pass over the host messages that the array begins with, as long as each soon ends
// well. Returns how many that was.
std::size_t retire_host_messages(Handles handles, MPI_Status* statuses) {
  unsigned polls_left = tuning::polls_in_first_pass;
  for (std::size_t i = 0; i < handles.size(); ++i) {
    Request* const request = engine().requests.find(handles[i]);
    if (request == nullptr || !is_host_message(*request)) return i;
    HostProgress progress = HostProgress::pending;
    while ((progress = test_host_message(*request)) == HostProgress::pending && --polls_left > 0) continue;
    if (progress != HostProgress::ended || request->message.code != MPI_SUCCESS) return i;
    MPI_Status* const status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];
    take_result(request->message, status);
    if (status != MPI_STATUS_IGNORE) status->MPI_ERROR = MPI_SUCCESS;
    recycle(*request, handles[i]);
  }
  return handles.size();
}

// Ferry's active requests in a user's array. The host MPI can be given the whole array, since to it
// they are inactive.
class OwnRequests : public Poller {
 public:
  struct Entry {
    Request* request;  // null once retired
    int index;
  };

  // Only a wait for all launches copies ahead of their data, since one may hold up the others of its kernel.
  OwnRequests(Handles handles, bool awaits_all) : handles_(handles) {
    for (std::size_t i = 0; i < handles.size(); ++i) {
      Request* request = engine().requests.find(handles[i]);
      if (!is_active(request)) continue;
      if (entries_.empty()) entries_.reserve(handles.size() - i);
      entries_.push_back({request, static_cast<int>(i)});
      if (is_host_message(*request)) continue;
      lock();
      if (awaits_all) request->operation->anticipate();
      if (request->operation->needs_polling) always_polled_.push_back(request->operation.get());
    }
  }

  std::vector<Entry>& entries() { return entries_; }
  int size() const { return static_cast<int>(handles_.size()); }
  bool all_ferrys() const { return entries_.size() == handles_.size(); }

  // Polls from the first incomplete request on. It looks only a little way ahead, and not past
  // one that still waits for the host MPI, so a long array costs time in proportion to its length.
  bool all_complete() {
    constexpr std::size_t look_ahead = 128;
    for (Operation* operation : always_polled_) operation->poll();
    for (std::size_t i = first_incomplete_; i < entries_.size() && i < first_incomplete_ + look_ahead; ++i) {
      const State state = poll(*entries_[i].request);
      if (state == State::with_mpi) break;
      if (state == State::complete && i == first_incomplete_) ++first_incomplete_;
    }
    return first_incomplete_ == entries_.size();
  }

  int retire(const char* call, Entry& entry, MPI_Status* status) {
    return p2p::retire(call, *std::exchange(entry.request, nullptr), slot(entry), status);
  }

 private:
  MPI_Request& slot(const Entry& entry) { return handles_[static_cast<std::size_t>(entry.index)]; }
  Handles handles_;
  std::vector<Entry> entries_;
  std::vector<Operation*> always_polled_;
  std::size_t first_incomplete_ = 0;
};

// The statuses of a call that completes several requests. If one fails, MPI_ERROR is set in all.
class Results {
 public:
  Results(MPI_Status* statuses, int native_code) : statuses_(statuses), code_(native_code) {}

  MPI_Status* at(int index) const {
    return statuses_ == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses_[index];
  }
  void add(int index, int code) {
    if (statuses_ != MPI_STATUSES_IGNORE) statuses_[index].MPI_ERROR = code;
    if (code != MPI_SUCCESS) codes_.emplace_back(index, code);
  }
  int finish(int count) const {
    if (codes_.empty()) return code_;
    if (statuses_ != MPI_STATUSES_IGNORE) {
      for (int i = 0; code_ == MPI_SUCCESS && i < count; ++i) statuses_[i].MPI_ERROR = MPI_SUCCESS;
      for (const auto& [index, code] : codes_) statuses_[index].MPI_ERROR = code;
    }
    return code_ == MPI_SUCCESS ? MPI_ERR_IN_STATUS : code_;
  }

 private:
  MPI_Status* statuses_;
  int code_;
  std::vector<std::pair<int, int>> codes_;
};

}  // namespace

void poll_without_waiting() {
  [[gnu::tls_model("initial-exec")]] thread_local constinit unsigned polls = 0;
  if (quiet() && (++polls % tuning::polls_per_ticket_watch != 0 || !tickets_may_have_come())) return;
  if (const Lock lock(std::try_to_lock); lock) advance();
}

Handles handles(int count, MPI_Request* array) {
  if (count < 0) throw Error(Fault::count, "the count is negative");
  if (count > 0 && array == nullptr) throw Error(Fault::request, "the array of requests is null");
  return {array, static_cast<std::size_t>(count)};
}

int complete_one(const char* call, MPI_Request* handle, int* flag, MPI_Status* status) {
  Poller poller;
  Request* request = handle == nullptr ? nullptr : engine().requests.find(*handle);
  if (is_active(request)) {
    if (!is_host_message(*request)) poller.lock();
    if (!is_host_message(*request) && flag == nullptr) request->operation->anticipate();
    const bool done =
        poller.look_until(flag == nullptr, [&] { return poller.poll(*request) == State::complete; });
    if (flag != nullptr) *flag = done ? 1 : 0;
    return done ? retire(call, *request, *handle, status) : MPI_SUCCESS;
  }
  if (flag == nullptr && may_block_in_host_mpi()) return PMPI_Wait(handle, status);
  int code = MPI_SUCCESS;
  int done = 0;
  poller.look_until(flag == nullptr, [&] {
    code = test_request(handle, &done, status);
    return done != 0 || code != MPI_SUCCESS;
  });
  if (flag != nullptr) *flag = done;
  return code;
}

int complete_all(const char* call, Handles handles, int* flag, MPI_Status* statuses) {
  if (flag == nullptr && quiet()) {
    const std::size_t retired = retire_host_messages(handles, statuses);
    if (retired == handles.size()) return MPI_SUCCESS;
    handles = handles.subspan(retired);
    if (statuses != MPI_STATUSES_IGNORE) statuses += retired;
  }
  OwnRequests own(handles, flag == nullptr);
  int code = MPI_SUCCESS;
  int done = 0;
  own.look_until(flag == nullptr, [&] {
    if (!own.all_complete()) return false;
    done = 1;
    if (own.all_ferrys()) return true;
    if (open_call != nullptr) open_call->pending = nullptr;
    code = unlocked([&] {
      return flag == nullptr && may_block_in_host_mpi()
                 ? PMPI_Waitall(own.size(), handles.data(), statuses)
                 : PMPI_Testall(own.size(), handles.data(), &done, statuses);
    });
    return done != 0 || code != MPI_SUCCESS;
  });
  if (flag != nullptr) *flag = done;
  if (done == 0 && code == MPI_SUCCESS) return code;
  Results results(statuses, code);
  for (OwnRequests::Entry& entry : own.entries())
    results.add(entry.index, own.retire(call, entry, results.at(entry.index)));
  return results.finish(own.size());
}

namespace {

int complete_any_of(const char* call, Handles handles, int* index, int* flag, MPI_Status* status) {
  OwnRequests own(handles, flag == nullptr && handles.size() == 1);
  auto& entries = own.entries();
  if (flag == nullptr && entries.empty() && may_block_in_host_mpi()) {
    return unlocked([&] { return PMPI_Waitany(own.size(), handles.data(), index, status); });
  }
  int code = MPI_SUCCESS;
  const bool found = own.look_until(flag == nullptr, [&] {
    const auto ready = std::ranges::find_if(
        entries, [&](const auto& entry) { return own.poll(*entry.request) == State::complete; });
    if (ready != entries.end()) {
      *index = ready->index;
      code = own.retire(call, *ready, status);
      return true;
    }
    int done = 0;
    code = unlocked([&] { return PMPI_Testany(own.size(), handles.data(), index, &done, status); });
    return code != MPI_SUCCESS || (done != 0 && (*index != MPI_UNDEFINED || entries.empty()));
  });
  if (flag != nullptr) *flag = found ? 1 : 0;
  return code;
}

}  // namespace

// In a long array, it looks first just behind the request that this thread's last call took. So taking them
// in about their order costs the same for each, however many there are.
int complete_any(const char* call, Handles handles, int* index, int* flag, MPI_Status* status) {
  [[gnu::tls_model("initial-exec")]] thread_local constinit std::size_t next = 0;
  if (handles.size() <= tuning::requests_near_last || index == nullptr)
    return complete_any_of(call, handles, index, flag, status);
  const std::size_t first = std::min(next, handles.size() - tuning::requests_near_last);
  int found = 0;
  *index = MPI_UNDEFINED;
  int code = complete_any_of(call, handles.subspan(first, tuning::requests_near_last), index, &found, status);
  if (*index != MPI_UNDEFINED) {
    *index += static_cast<int>(first);
    if (flag != nullptr) *flag = 1;
  } else if (code == MPI_SUCCESS) {
    code = complete_any_of(call, handles, index, flag, status);
  }
  if (*index >= 0) next = static_cast<std::size_t>(*index) + 1;
  return code;
}

int complete_some(const char* call, bool block, Handles handles, int* count, int* indices,
                  MPI_Status* statuses) {
  OwnRequests own(handles, block && handles.size() == 1);
  if (block && own.entries().empty() && may_block_in_host_mpi()) {
    return unlocked([&] { return PMPI_Waitsome(own.size(), handles.data(), count, indices, statuses); });
  }
  int code = MPI_SUCCESS;
  own.look_until(block, [&] {
    code = unlocked([&] { return PMPI_Testsome(own.size(), handles.data(), count, indices, statuses); });
    if (own.entries().empty() || (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS))
      return code != MPI_SUCCESS || *count != 0;
    if (*count == MPI_UNDEFINED) *count = 0;
    Results results(statuses, code);
    for (OwnRequests::Entry& entry : own.entries()) {
      if (own.poll(*entry.request) != State::complete) continue;
      indices[*count] = entry.index;
      results.add(*count, own.retire(call, entry, results.at(*count)));
      ++*count;
    }
    code = results.finish(*count);
    return *count > 0;
  });
  return code;
}

}  // namespace ferry::p2p
