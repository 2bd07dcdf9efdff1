#include "runtime/operation_context.hpp"

#include <fmt/format.h>

#include "runtime/engine.hpp"

namespace ferry {
namespace {

// Only a range outside a window is the reader's fault, and so keeps its class.
struct PeerError : Error {
  explicit PeerError(const ErrorNotice& heard)
      : Error(heard.fault == Fault::range ? Fault::range : Fault::peer, text_of(heard)), notice(heard) {}

  static std::string text_of(const ErrorNotice& notice) {
    const std::string_view cause(notice.cause.data(), strnlen(notice.cause.data(), notice.cause.size()));
    return fmt::format("the call failed on rank {}{}{}", notice.rank, cause.empty() ? "" : ": ", cause);
  }
  ErrorNotice notice;
};

}  // namespace

bool OperationContext::is_local_failure(const std::exception_ptr& error) noexcept {
  try {
    std::rethrow_exception(error);
  } catch (const Error& known) {
    return known.is_local_failure();
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

void OperationContext::fail(const ErrorNotice& notice) {
  if (!failed()) fail(std::make_exception_ptr(PeerError(notice)));
}

ErrorNotice OperationContext::notice() const {
  ErrorNotice notice{engine().job.rank()};
  std::string_view cause = "it ran out of memory, or its MPI failed";
  try {
    throw_if_failed();
  } catch (const PeerError& error) {
    return error.notice;
  } catch (const Error& error) {
    notice.fault = error.fault();
    cause = error.what();
  } catch (...) {
    notice.fault = Fault::peer;
  }
  cause.copy(notice.cause.data(), notice.cause.size());
  return notice;
}

void OperationContext::follow(layout::Buffer& buffer, bool blocking) {
  buffer.bind();
  buffer.add_to(dependency, blocking);
}

// Queueing behind the default stream is quicker than asking it.
bool OperationContext::start_copy(layout::Place from, layout::Place to, std::size_t bytes,
                                  gpu::Completion& completion) {
  const HostMeter meter(entry.host_bytes);
  bool started = true;
  attempt([&] {
    if (layout::copy_behind_default_stream(from, to, bytes, dependency, completion)) {
      on_default_stream_ = &completion;
      return gpu::submit_streams();
    }
    if (bytes > 0) started = dependency.satisfied();
    if (started) layout::copy(from, to, bytes, completion);
  });
  return started;
}

Task<> OperationContext::copy(layout::Place from, layout::Place to, std::size_t bytes) {
  gpu::Completion completion;
  co_await Until([&] { return start_copy(from, to, bytes, completion); });
  co_await end_of(completion);
}

bool OperationContext::streams_passed() {
  bool passed = true;
  attempt([&] { passed = dependency.satisfied(); });
  return passed;
}

bool OperationContext::has_ended(gpu::Completion& completion) {
  bool ended = true;
  catching([&] { ended = completion.done(); });
  if (ended && on_default_stream_ == &completion) {
    on_default_stream_ = nullptr;
    dependency.clear();
  }
  return ended;
}

bool OperationContext::has_ended(MPI_Request& request, MPI_Status* status) {
  if (request == MPI_REQUEST_NULL) return true;
  int ended = 0;
  const int code = test_request(&request, &ended, status);
  if (code != MPI_SUCCESS) fail(host_error(code));
  waits_for_mpi = ended == 0 && code == MPI_SUCCESS;
  return !waits_for_mpi;
}

}  // namespace ferry
