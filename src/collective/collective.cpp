#include "collective/collective.hpp"

#include <optional>

#include "collective/staging.hpp"
#include "message/local_copy.hpp"
#include "message/point_to_point.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::collective {
namespace {

using message::Engine;
using message::engine;
using message::State;

std::optional<Usage> gpu_usage(const Call& call) {
  if (!may_touch_gpu(call)) return std::nullopt;
  Usage usage = usage_of(call);
  return usage.touches_gpu() ? std::optional(std::move(usage)) : std::nullopt;
}

// The host MPI's request on staged buffers, and then the upload of its results.
class StagedOperation final : public message::Operation {
 public:
  StagedOperation(std::shared_ptr<Staging> staging, MPI_Request native)
      : staging_(std::move(staging)), native_(native) {}

 private:
  State step() override {
    if (native_done_ == 0) pass_on(PMPI_Test(&native_, &native_done_, MPI_STATUS_IGNORE));
    if (native_done_ == 0) return State::with_mpi;
    return staging_->drain() ? State::complete : State::with_ferry;
  }

  std::shared_ptr<Staging> staging_;
  MPI_Request native_;
  int native_done_ = 0;
};

// One copy does it. On one rank, Open MPI's Alltoallw and MPICH's Allgatherv also misplace the
// block, and would write outside a staging area.
int copy_alone(Engine::Lock& lock, const Call& call, const Usage& usage) {
  counters.collectives[Route::self].add();
  if (settings().log_routes) say(std::string(call.name) + ": self (the communicator has one rank)");
  if (usage.send.empty() || (call.kind == Kind::scatter && call.receive.in_place())) return MPI_SUCCESS;
  layout::Buffer from = usage.send[0].data.locate();
  layout::Buffer to = usage.receive.empty() ? layout::Buffer() : usage.receive[0].data.locate();
  if (from.bytes() > to.bytes()) throw Error(Fault::truncated, "the message is longer than the buffer");
  message::copy_now(lock, from, to, from.bytes());
  return MPI_SUCCESS;
}

struct PersistentRequest {
  PersistentRequest() = default;
  PersistentRequest(const PersistentRequest&) = delete;
  PersistentRequest& operator=(const PersistentRequest&) = delete;
  ~PersistentRequest() {
    if (handle != MPI_REQUEST_NULL) PMPI_Request_free(&handle);
  }
  MPI_Request handle = MPI_REQUEST_NULL;
};

}  // namespace

int run(const Call& call, const Native& native) {
  const auto usage = gpu_usage(call);
  if (!usage) {
    if (call.kind != Kind::reduce_local) engine().hand_over();
    return native(call.send, call.receive, nullptr);
  }
  Engine::Lock lock(engine());
  if (usage->alone) return copy_alone(lock, call, *usage);
  Staging staging(call, *usage);
  staging.fill(lock);
  pass_on(lock.without([&] {
    engine().hand_over();
    return native(staging.send(), staging.receive(), nullptr);
  }));
  lock.drive([&] { return staging.drain(); });
  return MPI_SUCCESS;
}

int start(const Call& call, const Native& native, MPI_Request* request) {
  const auto usage = gpu_usage(call);
  if (!usage) return native(call.send, call.receive, request);
  Engine::Lock lock(engine());
  return message::issue(call.comm, request, [&] {
    const auto staging = std::make_shared<Staging>(call, *usage);
    staging->fill(lock);
    MPI_Request started = MPI_REQUEST_NULL;
    pass_on(native(staging->send(), staging->receive(), &started));
    return std::make_unique<StagedOperation>(staging, started);
  });
}

int init(const Call& call, const Native& native, MPI_Request* request) {
  const auto usage = gpu_usage(call);
  if (!usage) return native(call.send, call.receive, request);
  Engine::Lock lock(engine());
  const auto staging = std::make_shared<Staging>(call, *usage);
  const auto inner = std::make_shared<PersistentRequest>();
  pass_on(lock.without([&] { return native(staging->send(), staging->receive(), &inner->handle); }));
  return message::issue_persistent(call.comm, request, [staging, inner](Engine::Lock& held) {
    staging->fill(held);
    pass_on(PMPI_Start(&inner->handle));
    return std::make_unique<StagedOperation>(staging, inner->handle);
  });
}

}  // namespace ferry::collective
