#include "team/roster.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "datatype/lazy_handle.hpp"
#include "team/alarm.hpp"

namespace ferry::team {
namespace {

Team* world_team = nullptr;
std::atomic<bool> taking_newcomers{false};
std::atomic<int> duplications_pending{0};

// Ferry's own table, since MPICH's attributes cannot be read from the callback that deletes one.
// A null team stands for one that is yet to be founded.
class Roster {
 public:
  std::optional<Team*> find(MPI_Comm comm) {
    const std::lock_guard lock(mutex_);
    const auto found = teams_.find(comm);
    return found == teams_.end() ? std::nullopt : std::optional(found->second.get());
  }
  void enter(MPI_Comm comm, std::unique_ptr<Team> team) {
    const std::lock_guard lock(mutex_);
    teams_[comm] = std::move(team);
  }
  std::unique_ptr<Team> remove(MPI_Comm comm) {
    const std::lock_guard lock(mutex_);
    auto node = teams_.extract(comm);
    return node.empty() ? nullptr : std::move(node.mapped());
  }

 private:
  std::mutex mutex_;
  std::unordered_map<MPI_Comm, std::unique_ptr<Team>> teams_;
};

auto* const roster = new Roster;

constinit CommKey roster_key([](MPI_Comm freed, int, void*, void*) -> int {
  roster->remove(freed);
  return MPI_SUCCESS;
});

void enrol(MPI_Comm comm, std::unique_ptr<Team> team) {
  pass_on(PMPI_Comm_set_attr(comm, roster_key.get(), nullptr));
  roster->enter(comm, std::move(team));
}

bool is_in_job(MPI_Comm comm, bool remote) {
  if (!taking_newcomers) return false;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group job = MPI_GROUP_NULL;
  int size = 0;
  pass_on(remote ? PMPI_Comm_remote_group(comm, &group) : PMPI_Comm_group(comm, &group));
  PMPI_Comm_group(message::engine().job().control(), &job);
  PMPI_Group_size(group, &size);
  std::vector<int> ranks(narrow<std::size_t>(size));
  std::vector<int> in_job(ranks.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  PMPI_Group_translate_ranks(group, size, ranks.data(), job, in_job.data());
  PMPI_Group_free(&job);
  PMPI_Group_free(&group);
  return std::ranges::count(in_job, MPI_UNDEFINED) == 0;
}

// A lone rank needs one only to be its own neighbour. Processes of another job may lack Ferry.
bool deserves_team(MPI_Comm comm, MPI_Comm parent) {
  int inter = 0;
  int size = 0;
  int topology = MPI_UNDEFINED;
  PMPI_Comm_test_inter(comm, &inter);
  PMPI_Comm_size(comm, &size);
  PMPI_Topo_test(comm, &topology);
  if (inter == 0 && size == 1) return topology != MPI_UNDEFINED;
  if (parent != MPI_COMM_NULL && team_of(parent, false) != nullptr) return true;
  return is_in_job(comm, false) && (inter == 0 || is_in_job(comm, true));
}

std::unique_ptr<Team> team_for(MPI_Comm comm) {
  message::engine().hand_over();
  auto team = std::make_unique<Team>(message::engine().job(), twin_of(comm));
  return team->one_too_many() ? nullptr : std::move(team);
}

// In Open MPI, making a communicator waits for any MPI_Comm_idup that this process has begun, and
// another rank may begin its part of that only later. Collective.
bool none_is_duplicating(MPI_Comm comm) {
  int any = duplications_pending > 0 ? 1 : 0;
  int inter = 0;
  PMPI_Comm_test_inter(comm, &inter);
  message::engine().hand_over();
  for (int step = 0; step <= inter; ++step) {
    int theirs = 0;
    pass_on(PMPI_Allreduce(&any, &theirs, 1, MPI_INT, MPI_MAX, comm));
    any |= theirs;
  }
  return any == 0;
}

}  // namespace

void found_world_team(const route::Job& job) {
  if (job.terms().all_take_tickets == 0) return;
  listen_for_alarms(job);
  world_team = new Team(job, OwnedComm(route::copy_of_world()));
  taking_newcomers = true;
}

void refuse_newcomers() { taking_newcomers = false; }

void disband_world_team() {
  stop_listening_for_alarms();
  delete std::exchange(world_team, nullptr);
}

void found_team(MPI_Comm comm, MPI_Comm parent) {
  if (comm == MPI_COMM_NULL) return;
  // A session's communicator may be made before MPI_Init, and get its team afterwards.
  if (world_team == nullptr) return enrol(comm, nullptr);
  if (!deserves_team(comm, parent)) return;
  if (!none_is_duplicating(comm)) return enrol(comm, nullptr);
  if (auto team = team_for(comm)) enrol(comm, std::move(team));
}

bool can_cooperate(MPI_Comm comm) {
  return world_team != nullptr && (team_of(comm, false) != nullptr || is_in_job(comm, false));
}

void duplication_began() { ++duplications_pending; }

void duplication_ended(MPI_Comm made) {
  --duplications_pending;
  if (made != MPI_COMM_NULL) enrol(made, nullptr);
}

Team* team_of(MPI_Comm comm, bool may_block) {
  if (comm == MPI_COMM_WORLD || world_team == nullptr) return world_team;
  const auto known = roster->find(comm);
  if (!known || *known != nullptr || !may_block) return known.value_or(nullptr);
  if (!deserves_team(comm, MPI_COMM_NULL)) {
    roster->remove(comm);
    return nullptr;
  }
  if (!none_is_duplicating(comm)) return nullptr;
  auto team = team_for(comm);
  Team* const founded = team.get();
  roster->remove(comm);
  if (team) roster->enter(comm, std::move(team));
  return founded;
}

std::unique_ptr<Team> team_like(Team& team) {
  return none_is_duplicating(team.twin()) ? team_for(team.twin()) : nullptr;
}

}  // namespace ferry::team
