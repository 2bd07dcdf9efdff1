#include "collective/collective.hpp"

#include "collective/alone.hpp"
#include "collective/blocks.hpp"
#include "collective/kept_call.hpp"
#include "collective/movement.hpp"
#include "collective/plain.hpp"
#include "collective/reduction.hpp"
#include "collective/staging.hpp"
#include "collective/verdict.hpp"
#include "message/point_to_point.hpp"
#include "team/roster.hpp"

namespace ferry::collective {
namespace {

using message::Engine;
using message::engine;
using team::Task;
using Steps = Task<> (*)(Part&);

constexpr const char* too_small = "below FERRY_COLLECTIVE_THRESHOLD";
constexpr const char* no_team = "Ferry cannot coordinate the ranks of this communicator";
constexpr const char* usually_on_host = "earlier calls had no GPU buffer";

Task<> by_team(Part& part) { return part.call.reduces() ? reduce_data(part) : move_data(part); }

// The user's call has returned, so the host MPI's goes on the twin.
Task<> by_host_mpi(Part& part) {
  team::Effort& effort = part.effort;
  effort.took(Route::staged, usually_on_host);
  std::optional<Staging> staging;
  if (part.usage) {
    co_await effort.gate_open();
    staging.emplace(part.call, part.shape, *part.usage, part.occasion).start_filling(effort.failure());
    co_await team::Until([&] { return staging->filled(); });
  }
  Call call = staging ? staging->call() : part.call;
  call.comm = effort.team().twin_for_users_calls();
  MPI_Request request = MPI_REQUEST_NULL;
  effort.check(call.pass_to_host(&request));
  co_await effort.end_of(request);
  co_await team::Until([&] { return !staging || effort.failed() || staging->drain(); });
  if (staging) effort.host_bytes += staging->host_bytes();
  if (!staging) team::heed_alarms(part.occasion);
}

// If a rank has only empty blocks in such a call, Open MPI 4 never matches another non-blocking
// collective on that communicator, and Ferry's own use the same twin.
bool would_upset_the_twin(const Call& call) {
  return FERRY_MAY_BE_OPEN_MPI && call.kind == Kind::alltoall && call.send.in_place() &&
         call.receive.counts.varies();
}

Task<> after_a_vote(Part& part) {
  const Verdict verdict = co_await decide(part);
  Task<> rest =
      verdict == Verdict::by_team || would_upset_the_twin(part.call) ? by_team(part) : by_host_mpi(part);
  co_await rest;
}

void enqueue(Part& part, Steps steps) {
  team::Team* const team = part.occasion.team;
  (team != nullptr ? team->queue() : *std::make_shared<team::Queue>()).push(part.effort, steps(part));
}

// All that a request needs to start, once or again and again.
struct Order {
  Order(const Call& call, const Shape& place, std::optional<Usage> buffers, const team::Occasion& when,
        Steps how)
      : kept(call, place), shape(place), usage(std::move(buffers)), occasion(when), steps(how) {}

  KeptCall kept;
  Shape shape;
  std::optional<Usage> usage;
  team::Occasion occasion;
  Steps steps;
  std::unique_ptr<team::Team> own_team;
};

class QueuedOperation final : public message::Operation {
 public:
  explicit QueuedOperation(std::shared_ptr<const Order> order)
      : order_(std::move(order)), part_(order_->kept.call(), order_->shape, order_->usage, order_->occasion) {
    enqueue(part_, order_->steps);
    if (!engine().has_helper() && order_->occasion.team != nullptr) give_a_head_start();
  }

 private:
  // In the callbacks of MPI_Finalize the helper has stopped, and the next call may block in the host MPI.
  void give_a_head_start() const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
    Engine::Lock(engine()).drive(
        [&] { return part_.effort.over || std::chrono::steady_clock::now() > deadline; });
  }

  message::State step() override {
    if (!part_.effort.over) return message::State::with_ferry;
    part_.conclude();
    return message::State::complete;
  }

  std::shared_ptr<const Order> order_;
  Part part_;
};

// One call, from its arguments to its way.
class Dispatch {
 public:
  Dispatch(const Call& call, MPI_Request* request)
      : call_(call), request_(request), shape_(call), usage_(ferrys_usage(call, shape_)) {}

  int run() {
    if (!well_formed(call_, shape_) || (call_.timing != Timing::blocking && request_ == nullptr))
      return plainly("an argument is wrong");
    if (call_.kind == Kind::reduce_local)
      return kernel_reduces_locally(call_, usage_) ? in_steps(reduce_locally)
                                                   : reduce_locally_on_host(call_, shape_, usage_);
    if (!shape_.inter && shape_.size == 1 && !call_.among_neighbours()) {
      if (!usage_ || !usage_->touches_gpu) return plainly("");
      check_operation(call_);
      return in_steps(copy_alone);
    }
    const auto bytes = common_bytes(call_, shape_);
    const bool may_vote = needs_vote(call_, shape_, bytes, nullptr);
    team::Team* const team = team::team_of(call_.comm, may_vote && call_.timing != Timing::nonblocking);
    if (team == nullptr) return plainly(may_vote ? no_team : too_small);
    occasion_ = {team, team->count_call()};
    if (!may_vote || !needs_vote(call_, shape_, bytes, team)) return plainly(too_small);
    if (call_.timing == Timing::nonblocking) return in_steps(after_a_vote);
    const Verdict verdict = decide_now(call_, shape_, usage_, *team);
    if (verdict != Verdict::by_team) return plainly(verdict == Verdict::small ? too_small : usually_on_host);
    if (call_.timing == Timing::blocking && call_.among_neighbours())
      learn_neighbour_order(call_, shape_, *team);
    if (call_.timing == Timing::blocking) return in_steps(by_team);
    own_team_ = team::team_like(*team);
    if (!own_team_) return plainly(no_team);
    occasion_.team = own_team_.get();
    return in_steps(by_team);
  }

 private:
  int plainly(const char* why) const {
    return perform_plainly(call_, shape_, usage_, occasion_, request_, why);
  }

  int in_steps(Steps steps) {
    Engine::Lock lock(engine());
    if (call_.timing == Timing::blocking) {
      Part part(call_, shape_, usage_, occasion_);
      enqueue(part, steps);
      lock.drive([&] { return part.effort.over; });
      part.conclude();
      return MPI_SUCCESS;
    }
    const auto order = std::make_shared<Order>(call_, shape_, std::move(usage_), occasion_, steps);
    order->own_team = std::move(own_team_);
    if (call_.timing == Timing::nonblocking)
      return message::issue(call_.comm, request_, [&] { return std::make_unique<QueuedOperation>(order); });
    return message::issue_persistent(
        call_.comm, request_, [order](Engine::Lock&) { return std::make_unique<QueuedOperation>(order); });
  }

  const Call& call_;
  MPI_Request* request_;
  Shape shape_;
  std::optional<Usage> usage_;
  team::Occasion occasion_;
  std::unique_ptr<team::Team> own_team_;  // persistent collectives may start in any order
};

}  // namespace

int perform(const Call& call, MPI_Request* request) {
  return call.comm == MPI_COMM_NULL ? call.pass_to_host(request) : Dispatch(call, request).run();
}

}  // namespace ferry::collective
