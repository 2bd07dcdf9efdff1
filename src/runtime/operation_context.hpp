#pragma once
#include <array>

#include "compat/host_mpi.hpp"
#include "gpu/batched_stream.hpp"
#include "layout/copy.hpp"
#include "runtime/blocking.hpp"
#include "support/profile.hpp"

namespace ferry {

// How a rank tells another that its part has failed. Every control message of a failed operation carries one.
struct ErrorNotice {
  static ErrorNotice of(int rank, std::string_view cause) {
    ErrorNotice notice{rank};
    cause.copy(notice.cause.data(), notice.cause.size());
    return notice;
  }

  std::int32_t rank;  // where the failure began, in the job
  Fault fault = Fault::peer;
  std::array<char, 160> cause{};
};

// What the steps of one operation share: its first error, the streams that it follows, and its figures.
// After a failure an operation does no more work, but it takes every step, so that no peer waits in vain.
class OperationContext : Immovable {
 public:
  const std::exception_ptr& error() const { return error_; }
  bool failed() const { return error_ != nullptr; }
  void throw_if_failed() const {
    if (error_) std::rethrow_exception(error_);
  }
  // The first error is the one reported, but a local failure comes before any other, such as a peer's.
  void fail(const std::exception_ptr& error) {
    if (error && (!error_ || (is_local_failure(error) && !is_local_failure(error_)))) error_ = error;
  }
  void fail(Fault fault, const char* cause) { fail(std::make_exception_ptr(Error(fault, cause))); }
  void fail(const ErrorNotice& notice);
  // Only after a failure.
  ErrorNotice notice() const;

  template <class Work>
  void catching(const Work& work) noexcept {
    try {
      work();
    } catch (...) {
      fail(std::current_exception());
    }
  }
  // The same, but not after a failure.
  template <class Work>
  void attempt(const Work& work) noexcept {
    if (!failed()) catching(work);
  }
  // Inside the user's call: it lets the error of a bad argument through, which ends the call at once.
  template <class Work>
  void prepare(const Work& work) {
    try {
      work();
    } catch (const Error& error) {
      if (!error.is_local_failure()) throw;
      fail(std::current_exception());
    } catch (const std::bad_alloc&) {
      fail(std::current_exception());
    }
  }

  // Inside the user's call: binds the buffer, and follows the work that its streams hold now. `blocking`
  // says that the thread queues no more before this operation has ended.
  void follow(layout::Buffer& buffer, bool blocking);
  // Starts a copy, unless it must wait for those streams. After a failure it does nothing, and says yes.
  bool start_copy(layout::Place from, layout::Place to, std::size_t bytes, gpu::Completion& completion);
  Task<> copy(layout::Place from, layout::Place to, std::size_t bytes);

  // These never throw, and a failure counts as an end. A request is on one of the user's objects.
  bool streams_passed();
  bool has_ended(gpu::Completion& completion);
  bool has_ended(MPI_Request& request, MPI_Status* status = MPI_STATUS_IGNORE);
  // The same, to await.
  auto streams() {
    return Until([this] { return streams_passed(); });
  }
  template <class Work>
  auto end_of(Work& work) {
    return Until([this, &work] { return has_ended(work); });
  }

  // Adds the error and the copies of a part of this operation that ran by itself.
  void absorb(const OperationContext& part) {
    fail(part.error_);
    entry.host_bytes += part.entry.host_bytes;
  }
  void took(Route route, const char* why) {
    entry.route = route;
    entry.why = why;
  }

  gpu::StreamDependency dependency;
  Entry entry;
  bool waits_for_mpi = false;  // only the host MPI can take it further for now

 private:
  static bool is_local_failure(const std::exception_ptr& error) noexcept;

  std::exception_ptr error_;
  const gpu::Completion* on_default_stream_ = nullptr;  // its end also satisfies the dependency
};

}  // namespace ferry
