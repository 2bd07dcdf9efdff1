// One MPI call, for the report, the timeline, FERRY_WAIT_WARNING and the vendor's profiler.
#pragma once
#include <functional>
#include <memory>
#include <optional>

#include "compat/host_mpi.hpp"
#include "support/profile.hpp"

namespace ferry::mpi {

struct Addressed {
  int rank, tag;
};
// As the user gave them, so they may be wrong.
struct GivenRequests {
  int count = 0;
  const MPI_Request* handles = nullptr;
};

// Whom and what a call's arguments name.
struct Subject {
  std::optional<Addressed> to{}, from{};
  std::optional<int> root{}, target{};
  std::optional<MPI_Comm> comm{};
  GivenRequests awaited{}, started{};
  const MPI_Request* made = nullptr;
  bool counts = true;  // in the report
};

struct ObservedCall : OpenCall {
  Profile::Span span{};
  Subject subject;
  OpenCall* outer = nullptr;
  // Only for FERRY_WAIT_WARNING.
  std::vector<MPI_Request> awaited;  // those that are not null
  std::string communicator;
  unsigned warnings = 0;
};

// What is wanted of the calls. Set it before any.
struct Observers {
  bool profiler = false, monitor = false;
  std::atomic<bool> any{false};
};
inline constinit Observers observers;

// Visits those that threads are in, if `observers.monitor` is set. None ends meanwhile.
void visit_open_calls(const std::function<void(ObservedCall&)>& visit);

class CallSpan : Immovable {
 public:
  template <class Describe>
  [[gnu::always_inline]] CallSpan(const char* call, const Describe& subject) {
    if (observers.any.load(std::memory_order_acquire)) [[unlikely]]
      call_.reset(begin(call, subject()));
  }

 private:
  // Null if there is no memory for it.
  [[gnu::noinline]] static ObservedCall* begin(const char* call, const Subject& subject) noexcept;
  struct End {
    [[gnu::noinline]] void operator()(ObservedCall* call) const noexcept;
  };

  std::unique_ptr<ObservedCall, End> call_;
};

}  // namespace ferry::mpi
