#include "team/roster.hpp"

#include <algorithm>
#include <numeric>

namespace ferry::team {
namespace {

Team* world_team = nullptr;

// The attribute is null for a communicator that will never have a team.
int team_key() {
  static const int key = [] {
    const auto disband = [](MPI_Comm, int, void* team, void*) {
      delete static_cast<Team*>(team);
      return MPI_SUCCESS;
    };
    int created = MPI_KEYVAL_INVALID;
    check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, disband, &created, nullptr));
    return created;
  }();
  return key;
}

std::optional<Team*> recorded_team(MPI_Comm comm) {
  if (comm == MPI_COMM_WORLD || world_team == nullptr) return world_team;
  void* team = nullptr;
  int found = 0;
  pass_on(PMPI_Comm_get_attr(comm, team_key(), &team, &found));
  return found != 0 ? std::optional(static_cast<Team*>(team)) : std::nullopt;
}

bool is_in_job(MPI_Comm comm, bool remote) {
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group job = MPI_GROUP_NULL;
  int size = 0;
  pass_on(remote ? PMPI_Comm_remote_group(comm, &group) : PMPI_Comm_group(comm, &group));
  PMPI_Comm_group(MPI_COMM_WORLD, &job);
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
  if (parent != MPI_COMM_NULL && recorded_team(parent).value_or(nullptr) != nullptr) return true;
  return is_in_job(comm, false) && (inter == 0 || is_in_job(comm, true));
}

std::unique_ptr<Team> team_for(MPI_Comm comm) {
  message::engine().hand_over();
  auto team = std::make_unique<Team>(message::engine().job(), twin_of(comm));
  return team->one_too_many() ? nullptr : std::move(team);
}

}  // namespace

void found_world_team(const route::Job& job) {
  if (job.terms().all_take_tickets != 0) world_team = new Team(job, OwnedComm(route::copy_of_world()));
}

void disband_world_team() { delete std::exchange(world_team, nullptr); }

void found_team(MPI_Comm comm, MPI_Comm parent) {
  if (comm == MPI_COMM_NULL || world_team == nullptr) return;
  std::unique_ptr<Team> team = deserves_team(comm, parent) ? team_for(comm) : nullptr;
  pass_on(PMPI_Comm_set_attr(comm, team_key(), team.release()));
}

Team* team_of(MPI_Comm comm, bool blocking) {
  if (const auto team = recorded_team(comm); team || !blocking) return team.value_or(nullptr);
  found_team(comm, MPI_COMM_NULL);
  return recorded_team(comm).value_or(nullptr);
}

std::unique_ptr<Team> team_like(Team& team) { return team_for(team.twin()); }

}  // namespace ferry::team
