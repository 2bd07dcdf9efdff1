#include "rma/access.hpp"

#include <fmt/format.h>

#include "message/errors.hpp"
#include "message/point_to_point.hpp"
#include "rma/arithmetic.hpp"
#include "rma/errand.hpp"
#include "rma/window.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::rma {
namespace {

using message::Engine;
using message::engine;

// The request of a call. Its errors go to the window's handler.
template <class Work>
class AccessOperation final : public message::Operation {
 public:
  AccessOperation(const Access& access, std::shared_ptr<Work> work)
      : call_(access.name), window_(access.window), work_(std::move(work)) {}

 private:
  message::State step() override try { return work_->poll(); } catch (const Error&) {
    const int code = message::explain(call_, std::current_exception()).code;
    PMPI_Win_call_errhandler(window_, code);
    throw Raised{code};
  }

  const char* call_;
  MPI_Win window_;
  std::shared_ptr<Work> work_;
};

template <class Work>
int conclude(const Access& access, MPI_Request* request, const std::shared_ptr<Work>& work) {
  if (!access.has_request) return MPI_SUCCESS;
  return message::issue(engine().job().control(), request,
                        [&] { return std::make_unique<AccessOperation<Work>>(access, work); });
}

// False for a call that the host MPI will refuse or skip, without touching a buffer.
bool moves_data(const Access& access, const MPI_Request* request) {
  return access.rank >= 0 && access.window != MPI_WIN_NULL && (request != nullptr || !access.has_request) &&
         access.origin.valid() && access.result.valid() && access.target.valid() && access.bytes() > 0;
}

// The host MPI's window may lack the memory that the user's has, and it checks even an empty datatype.
int pass_on_empty(Access access, MPI_Request* request) {
  access.displacement = 0;
  for (datatype::Data* data : {&access.origin, &access.result, &access.target})
    data->count = std::min<MPI_Count>(data->count, 0);
  return access.native(access, request);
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
  MPI_Datatype element = element_of(access.target.type);
  const auto differs = [&](const datatype::Data& data) {
    return data.count > 0 && data.type != access.target.type && element_of(data.type) != element;
  };
  if (element == MPI_DATATYPE_NULL || differs(access.origin) || differs(access.result))
    throw Error(Fault::type, "the datatypes must all be made of the same predefined type");
  check_operation(access.op, element);
  return element;
}

// The host MPI may put a lock off until an operation needs it, and Ferry's are not its operations.
void confirm_lock(Engine::Lock& lock, Service& service, const Access& access) {
  if (!service.epochs().lock_unconfirmed(access.rank)) return;
  const MPI_Aint spare = service.directory().spare_displacement(access.rank);
  lock.without([&] {
    char unused = 0;
    engine().hand_over();
    pass_on(PMPI_Get(&unused, 1, MPI_BYTE, access.rank, spare, 1, MPI_BYTE, access.window));
    pass_on(PMPI_Win_flush(access.rank, access.window));
    return MPI_SUCCESS;
  });
  service.epochs().confirm_lock(access.rank);
}

int run_errand(Engine::Lock& lock, Service& service, const Access& access, const Spot& spot,
               MPI_Request* request) {
  if (!service.epochs().allow(access.rank))
    throw Error(Fault::epoch, "no fence, MPI_Win_start or lock has opened the target's window");
  check_sizes(access);
  MPI_Datatype element = checked_element(access);
  confirm_lock(lock, service, access);
  lock.drive([&] { return service.has_room(); });
  const auto errand = std::make_shared<Errand>(service, access, spot, element);
  service.start(errand);
  return conclude(access, request, errand);
}

int stage(Engine::Lock& lock, const Access& access, MPI_Request* request) {
  check_sizes(access);
  const auto staged = std::make_shared<StagedAccess>(lock, access);
  window_for(access.window).keep(staged);
  return conclude(access, request, staged);
}

}  // namespace

void report(const char* call, int rank, Record& record, const Entry& entry) {
  counters.one_sided[entry.route].add();
  record.finish(entry);
  if (settings().log_routes)
    say(fmt::format("{} of {} B at rank {}: {} ({})", call, entry.bytes, rank, name_of(entry.route),
                    entry.why));
}

int perform(Access access, MPI_Request* request) {
  // MPI_NO_OP makes the origin's arguments meaningless.
  const Access given = access;
  if (!access.reads_origin()) access.origin = {};
  const bool moves = moves_data(access, request);
  const bool on_gpu =
      moves && (access.origin.touches_gpu() || access.compare.touches_gpu() || access.result.touches_gpu());
  if (on_gpu || any_windows()) {
    Engine::Lock lock(engine());
    Window* const window = find_window(access.window);
    if (window != nullptr && window->service) {
      Service& service = *window->service;
      if (!moves) return lock.without([&] { return pass_on_empty(given, request); });
      if (const auto spot = service.directory().find(access))
        return run_errand(lock, service, access, *spot, request);
    }
    if (on_gpu && window != nullptr && window->shadow && !access.has_request)
      window->shadow->divert(lock, access.result);
    if (on_gpu) return stage(lock, access, request);
  }
  return given.native(given, request);
}

}  // namespace ferry::rma
