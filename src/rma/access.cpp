#include "rma/access.hpp"

#include <fmt/format.h>

#include "compat/mpi4py_bytes.hpp"
#include "rma/arithmetic.hpp"
#include "rma/operation.hpp"
#include "rma/synchronization.hpp"
#include "rma/window.hpp"
#include "runtime/engine.hpp"
#include "runtime/errors.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::rma {
namespace {

// The request of a call. Its errors go to the window's handler.
Task<> complete_request(Operation& op, const char* call, MPI_Win window, std::shared_ptr<Operation> work) {
  co_await Until([&] {
    const State state = work ? work->poll() : State::complete;
    op.waits_for_mpi = state == State::with_mpi;
    return state == State::complete;
  });
  if (!work || !work->failed()) co_return;
  const Explained error = explain(call, work->error());
  if (!error.raised) PMPI_Win_call_errhandler(window, error.code);
  throw Raised{error.code};
}

int conclude(const Access& access, MPI_Request* request, const std::shared_ptr<Operation>& work) {
  if (!access.has_request) return MPI_SUCCESS;
  return engine().requests.issue(engine().job.alone(), request, [&] {
    return make_operation(complete_request, access.name, access.window, work);
  });
}

// False for a call that the host MPI will refuse or skip, without touching a buffer.
bool moves_data(const Access& access, const MPI_Request* request) {
  return access.rank >= 0 && access.window != MPI_WIN_NULL && (request != nullptr || !access.has_request) &&
         access.origin.valid() && access.result.valid() && access.target.valid() && access.bytes() > 0;
}

// The host MPI's window may lack the memory that the user's has, and it checks even an empty datatype.
int pass_on_empty(Access access, MPI_Request* request) {
  access.displacement = std::min<MPI_Aint>(access.displacement, 0);
  for (datatype::Data* data : {&access.origin, &access.result, &access.target})
    data->count = std::min<MPI_Count>(data->count, 0);
  return access.host_call(access, request);
}

bool is_plain(const Access& access) {
  const datatype::Data& own = access.has_result() ? access.result : access.origin;
  return !access.is_atomic() && access.displacement >= 0 && own.pointer != nullptr &&
         datatype::is_known_predefined(own.type) && datatype::is_known_predefined(access.target.type);
}

// The host MPI will see other arguments or none, so it checks these in a call without a target.
void check_arguments(Access access) {
  if (is_plain(access)) return;
  access.rank = MPI_PROC_NULL;
  pass_on(unlocked([&] {
    MPI_Request request = MPI_REQUEST_NULL;
    const int code = access.host_call(access, &request);
    return code == MPI_SUCCESS && access.has_request ? PMPI_Wait(&request, MPI_STATUS_IGNORE) : code;
  }));
}

// An empty access gets the host MPI's verdict, and tells it that a fence's epoch is in use.
void check_epoch(Window& window, const Access& access) {
  if (window.epochs.allow(access.rank)) return;
  const MPI_Aint spare = window.service->directory().spare_displacement(access.rank);
  pass_on(call_blocking(
      [&] { return PMPI_Get(&window.spare, 0, MPI_BYTE, access.rank, spare, 0, MPI_BYTE, access.window); }));
  window.epochs.confirm_fence();
}

void check_sizes(const Access& access) {
  const std::size_t at_target = access.target.bytes();
  if (access.bytes() > at_target || (access.has_result() && access.result.bytes() < at_target))
    throw Error(Fault::truncated, "the data is longer than the buffer that it goes to");
  if (access.has_result() && access.bytes() != at_target)
    throw Error(Fault::type, "the origin's data is shorter than the target's");
}

// Null unless the call is atomic.
MPI_Datatype checked_element(const Access& access) {
  if (!access.is_atomic()) return MPI_DATATYPE_NULL;
  MPI_Datatype element = datatype::element_of(access.target.type);
  const auto differs = [&](const datatype::Data& data) {
    return data.count > 0 && data.type != access.target.type && datatype::element_of(data.type) != element;
  };
  if (element == MPI_DATATYPE_NULL || differs(access.origin) || differs(access.result))
    throw Error(Fault::type, "the datatypes must all be made of the same predefined type");
  check_operation(access.op, element);
  return element;
}

// The host MPI may put a lock off until an operation needs it, and Ferry's are not its operations.
void confirm_lock(Window& window, const Access& access) {
  if (!window.epochs.lock_unconfirmed(access.rank)) return;
  const MPI_Aint spare = window.service->directory().spare_displacement(access.rank);
  call_blocking([&] {
    char unused = 0;
    pass_on(PMPI_Get(&unused, 1, MPI_BYTE, access.rank, spare, 1, MPI_BYTE, access.window));
    pass_on(PMPI_Win_flush(access.rank, access.window));
    return MPI_SUCCESS;
  });
  window.epochs.confirm_lock(access.rank);
}

int access_served_memory(Window& window, const Access& access, const Target& target, MPI_Request* request) {
  check_epoch(window, access);
  check_sizes(access);
  MPI_Datatype element = checked_element(access);
  confirm_lock(window, access);
  return conclude(access, request, start_operation(*window.service, access, target, element));
}

}  // namespace

void report(const char* call, int rank, const Entry& entry) {
  counters.one_sided[entry.route].add();
  if (settings().log_routes)
    say(fmt::format("{} of {} B at rank {}: {} ({})", call, entry.bytes, rank, name_of(entry.route),
                    entry.why));
}

int perform(Access access, MPI_Request* request) {
  if (access.is_atomic() && access.target.type == MPI_BYTE && access.target.count > 0)
    compat::refuse_arithmetic_on_disguised_arrays(access.op, {access.origin.pointer});
  // MPI_NO_OP makes the origin's arguments meaningless.
  const Access given = access;
  if (!access.reads_origin()) access.origin = {};
  const bool moves = moves_data(access, request);
  const bool on_gpu = moves && access.touches_gpu();
  const bool ordered = moves && access.is_atomic() && any_queued_accesses();
  if (on_gpu || ordered || any_served_windows()) {
    const Lock lock;
    Window* const window = find_window(access.window);
    if (on_gpu || (moves && window != nullptr && window->service)) check_arguments(given);
    if (window != nullptr && window->service) {
      Service& service = *window->service;
      if (!moves) return unlocked([&] { return pass_on_empty(given, request); });
      if (const auto target = service.directory().find(access))
        return access_served_memory(*window, access, *target, request);
    }
    if (on_gpu && window != nullptr && window->mirror && !access.has_request)
      window->mirror->divert(access.result);
    const bool staged = on_gpu && access.touches_gpu();
    if (staged) check_sizes(access);
    if (staged || (ordered && window != nullptr && !window->queue.empty()))
      return conclude(access, request, window_for(access.window).queue.submit(access));
    if (on_gpu) return unlocked([&] { return access.host_call(access, request); });
  }
  return given.host_call(given, request);
}

}  // namespace ferry::rma
