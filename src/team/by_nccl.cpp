#include "team/by_nccl.hpp"

#include <chrono>

#include "gpu/context.hpp"
#include "gpu/node_gpu_table.hpp"
#include "route/letters.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::team {
namespace {

Choice agreed_choice() { return static_cast<Choice>(Effort::terms().nccl); }

// NCCL can deadlock when a process runs two of its collectives at once.
class NcclTurn {
 public:
  NcclTurn() : held_(!std::exchange(taken, true)) {}
  NcclTurn(const NcclTurn&) = delete;
  NcclTurn& operator=(const NcclTurn&) = delete;
  ~NcclTurn() { taken = taken && !held_; }
  bool held() const { return held_; }

 private:
  static inline bool taken = false;
  bool held_;
};

bool can_use_nccl(const gpu::Context& context) {
  return (agreed_choice() == Choice::on || !gpu::shared_with_other_ranks(context.gpu())) &&
         gpu::Nccl::installed() && context.is_primary();
}

// A step of setting NCCL up. Its failure is no failure of the collective's.
template <class Start>
Task<bool> set_up(Team& team, Start start) {
  constexpr std::chrono::seconds patience(90);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  try {
    start();
    co_await Until([&] {
      if (std::chrono::steady_clock::now() > deadline) throw Error(Fault::device, "NCCL did not start");
      return team.nccl->done();
    });
    co_return true;
  } catch (const std::exception& error) {
    say_once("nccl", std::string(error.what()) +
                         "; collectives will do without NCCL. NCCL_DEBUG=WARN shows the cause");
  }
  co_return false;
}

Task<bool> start_nccl(Effort& effort) {
  Team& team = effort.team();
  const auto create = [&] {
    team.nccl = std::make_unique<gpu::Nccl>(*effort.context());
    if (team.me() == 0) team.nccl->make_id();
  };
  const bool created = co_await set_up(team, create);
  const std::uint64_t not_all_created = co_await effort.vote(Scope::team, created ? 0 : 1);
  if (not_all_created != 0) co_return false;
  MPI_Request request = MPI_REQUEST_NULL;
  effort.check(
      PMPI_Ibcast(team.nccl->id().data(), sizeof(gpu::Nccl::Id), MPI_BYTE, 0, team.everyone(), &request));
  co_await effort.end_of(request);
  const auto join = [&] { team.nccl->join(team.size(), team.me()); };
  const bool joined = co_await set_up(team, join);
  const std::uint64_t not_all_joined = co_await effort.vote(Scope::team, joined ? 0 : 1);
  co_return not_all_joined == 0;
}

// A rank that fails tells the others, which would wait inside NCCL for ever.
Task<> run_to_end(Effort& effort, const gpu::Nccl::Call& call) {
  Team& team = effort.team();
  const std::uint64_t alarm = ~team.id();
  team.nccl->start(call);
  co_await Until([&] {
    bool done = false;
    effort.attempt([&] { done = team.nccl->done(); });
    return done || effort.failed() || route::has_letter(Effort::links(), alarm);
  });
  for (int member = 0; effort.failed() && member < team.size(); ++member) {
    if (member != team.me()) route::post_letter(Effort::links(), team.job_rank(member), alarm, {});
  }
  co_await effort.vote(Scope::team);
}

void give_nccl_up(Team& team) {
  team.nccl_refused = true;
  team.nccl.reset();
}

}  // namespace

// Left to itself, Ferry keeps NCCL to blocking calls: its kernels spin until every rank has
// launched its own, which an application's cudaFree could prevent.
bool nccl_may_serve(const Team& team, std::size_t bytes, bool blocking) {
  constexpr std::size_t least_bytes = 4 * MiB;
  if (team.nccl_refused || team.everyone() != team.twin()) return false;
  return agreed_choice() == Choice::on ||
         (agreed_choice() == Choice::automatic && blocking && bytes >= least_bytes);
}

Task<bool> run_by_nccl(Effort& effort, std::optional<gpu::Nccl::Call> call) {
  constexpr std::uint64_t unable = 1, unprepared = 2;
  Team& team = effort.team();
  const NcclTurn turn;
  const bool prepared = team.nccl && &team.nccl->context() == effort.context();
  bool able = false;
  effort.attempt([&] { able = call && turn.held() && (prepared || can_use_nccl(*effort.context())); });
  if (able) co_await effort.gate_open();
  const std::uint64_t state =
      co_await effort.vote(Scope::team, (able ? 0 : unable) | (prepared ? 0 : unprepared));
  if ((state & unable) != 0 || effort.failed()) co_return false;
  if ((state & unprepared) != 0) {
    const bool started = co_await start_nccl(effort);
    if (!started) {
      give_nccl_up(team);
      co_return false;
    }
  }
  effort.took(Route::nccl,
              agreed_choice() == Choice::on ? "FERRY_NCCL is on" : "each rank has a GPU of its own");
  co_await run_to_end(effort, *call);
  if (effort.failed()) give_nccl_up(team);
  co_return true;
}

}  // namespace ferry::team
