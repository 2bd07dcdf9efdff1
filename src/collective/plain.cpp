#include "collective/plain.hpp"

#include "collective/part.hpp"
#include "collective/staging.hpp"
#include "message/persistent_request.hpp"
#include "message/point_to_point.hpp"

namespace ferry::collective {
namespace {

using message::Engine;
using message::engine;
using message::State;

// The host MPI's request on staged buffers, and then the upload of its results.
class StagedOperation final : public message::Operation {
 public:
  StagedOperation(std::shared_ptr<Staging> staging, MPI_Request native, const Record& record,
                  const Entry& entry)
      : staging_(std::move(staging)), native_(native) {
    account(record, entry);
  }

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

int run_staged(Engine::Lock& lock, Staging& staging, const Entry& entry) {
  Record record = Record::started();
  staging.fill(lock);
  pass_on(lock.without([&] {
    engine().hand_over();
    return staging.call().pass_to_host();
  }));
  lock.drive([&] { return staging.drain(); });
  if (entry.bytes > 0) record.finish(entry);
  return MPI_SUCCESS;
}

int start_staged(Engine::Lock& lock, const std::shared_ptr<Staging>& staging, const Entry& entry,
                 MPI_Request* request) {
  return message::issue(staging->call().comm, request, [&] {
    const Record record = Record::started();
    staging->fill(lock);
    MPI_Request started = MPI_REQUEST_NULL;
    pass_on(staging->call().pass_to_host(&started));
    return std::make_unique<StagedOperation>(staging, started, record, entry);
  });
}

int init_staged(Engine::Lock& lock, const std::shared_ptr<Staging>& staging, const Entry& entry,
                MPI_Request* request) {
  staging->fill(lock);  // MPICH 4.0 reads some blocks now, and not at each start
  const auto inner = std::make_shared<message::PersistentRequest>();
  pass_on(lock.without([&] { return staging->call().pass_to_host(&inner->handle); }));
  return message::issue_persistent(
      staging->call().comm, request, [staging, inner, entry](Engine::Lock& held) {
        const Record record = Record::started();
        staging->fill(held);
        pass_on(PMPI_Start(&inner->handle));
        return std::make_unique<StagedOperation>(staging, inner->handle, record, entry);
      });
}

}  // namespace

int perform_plainly(const Call& call, const Shape& shape, const std::optional<Usage>& usage,
                    const team::Occasion& occasion, MPI_Request* request, const char* why) {
  if (!usage) {
    if (call.timing != Timing::blocking || call.kind == Kind::reduce_local) return call.pass_to_host(request);
    engine().hand_over();
    pass_on(call.pass_to_host());
    team::heed_alarms(occasion);
    return MPI_SUCCESS;
  }
  report(call, *usage, Route::staged, why);
  Engine::Lock lock(engine());
  const auto entry_for = [&](const Staging& staging) {
    return Entry{Route::staged, usage->touches_gpu ? usage->bytes : 0, staging.host_bytes(), why};
  };
  if (call.timing == Timing::blocking) {
    Staging staging(call, shape, *usage, occasion);
    return run_staged(lock, staging, entry_for(staging));
  }
  const auto staging = std::make_shared<Staging>(call, shape, *usage, occasion);
  return (call.timing == Timing::nonblocking ? start_staged : init_staged)(lock, staging, entry_for(*staging),
                                                                           request);
}

}  // namespace ferry::collective
