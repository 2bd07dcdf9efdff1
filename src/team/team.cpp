#include "team/team.hpp"

#include <sched.h>

#include <algorithm>

#include "support/log.hpp"

namespace ferry::team {
namespace {

constexpr int most_teams = 128;
std::atomic<int> living_teams{0};
std::atomic<std::uint32_t> teams_founded{0};

// Each is the largest among the members.
struct Charter {
  std::int64_t id, most_mates, without_ballot, one_too_many, repeats_neighbour;
};

}  // namespace

std::vector<int> mates_in(const route::Job& job, MPI_Comm comm) {
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group whole_job = MPI_GROUP_NULL;
  PMPI_Comm_group(comm, &members);
  PMPI_Comm_group(job.control(), &whole_job);
  const std::vector<int>& nearby = job.neighbours();
  std::vector<int> mates(nearby.size());
  PMPI_Group_translate_ranks(whole_job, narrow<int>(nearby.size()), nearby.data(), members, mates.data());
  PMPI_Group_free(&whole_job);
  PMPI_Group_free(&members);
  std::erase(mates, MPI_UNDEFINED);
  std::ranges::sort(mates);
  return mates;
}

Team::Team(const route::Job& job, OwnedComm twin) : job_(job), twin_(std::move(twin)) {
  int inter = 0;
  int rank = 0;
  PMPI_Comm_test_inter(twin_.get(), &inter);
  PMPI_Comm_rank(twin_.get(), &rank);
  MPI_Comm made = MPI_COMM_NULL;
  if (inter != 0) check_mpi(PMPI_Intercomm_merge(twin_.get(), 0, &made));
  merged_ = OwnedComm(made);
  if (inter != 0) second_twin_ = twin_of(twin_.get());
  PMPI_Comm_size(everyone(), &size_);
  PMPI_Comm_rank(everyone(), &me_);
  if (inter != 0 && me_ == rank) PMPI_Comm_size(twin_.get(), &first_peer_);
  find_mates();

  std::optional<SharedFile> file;  // open until every mate has mapped it
  const bool shared = share_ballot(file);
  const Neighbours neighbours = inter != 0 ? Neighbours() : Neighbours(twin_.get());
  Charter charter{me_ == 0 ? std::int64_t{job.rank()} << 32U | ++teams_founded : 0, std::ssize(mates_),
                  shared ? 0 : 1, living_teams >= most_teams ? 1 : 0, neighbours.repeat() ? 1 : 0};
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &charter, sizeof charter / sizeof(std::int64_t), MPI_INT64_T,
                           MPI_MAX, everyone()));
  id_ = narrow<std::uint64_t>(charter.id);
  one_too_many_ = charter.one_too_many != 0;
  if (charter.without_ballot != 0) {
    mates_ = {me_};
    seat_ = 0;
    ballot_ = Ballot();
  }
  has_levels_ = charter.without_ballot == 0 && charter.most_mates > 1 && !on_one_node();
  if (has_levels_) {
    check_mpi(PMPI_Comm_split(everyone(), seat_ == 0 ? 0 : MPI_UNDEFINED, 0, &made));
    leaders_ = OwnedComm(made);
  }
  neighbour_order_ = NeighbourOrder(charter.repeats_neighbour != 0);
  ++living_teams;
}

Team::~Team() {
  PMPI_Group_free(&members_);
  PMPI_Group_free(&whole_job_);
  --living_teams;
}

void Team::find_mates() {
  PMPI_Comm_group(everyone(), &members_);
  PMPI_Comm_group(job_.control(), &whole_job_);
  mates_ = mates_in(job_, everyone());
  seat_ = seat_of(me_).value();
}

bool Team::share_ballot(std::optional<SharedFile>& file) {
  if (mates_.size() == 1) return true;
  const auto succeeds = [](const auto& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      say_once("ballot", std::string(error.what()) +
                             "; collectives will be slower. Let a node's ranks share one PID namespace");
      return false;
    }
  };
  SharedFile::Key key;
  if (seat_ == 0) {
    succeeds([&] { key = file.emplace("ferry-ballot", Ballot::bytes_for(mates_.size())).key(); });
    for (const int mate : std::span(mates_).subspan(1))
      check_mpi(PMPI_Send(&key, sizeof key, MPI_BYTE, mate, 0, everyone()));
  } else {
    check_mpi(PMPI_Recv(&key, sizeof key, MPI_BYTE, mates_[0], 0, everyone(), MPI_STATUS_IGNORE));
  }
  return key.process != 0 && succeeds([&] { ballot_ = Ballot(SharedFile(key).map(), mates_.size(), seat_); });
}

int Team::job_rank(int member) {
  const auto [known, is_new] = job_ranks_.try_emplace(member);
  if (is_new) PMPI_Group_translate_ranks(members_, 1, &member, whole_job_, &known->second);
  return known->second;
}

std::optional<std::size_t> Team::seat_of(int member) const {
  const auto found = std::ranges::lower_bound(mates_, member);
  if (found == mates_.end() || *found != member) return std::nullopt;
  return found - mates_.begin();
}

std::uint64_t Team::vote_now(std::uint64_t word) {
  if (!on_one_node()) {
    message::engine().hand_over();
    check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &word, 1, MPI_UINT64_T, MPI_BOR, everyone()));
    return word;
  }
  constexpr int probes_before_yield = 16;
  ballot_.cast(word);
  for (int probes = 0; !ballot_.counted_soon(); ++probes) {
    // A mate may be late because it waits for a message of this rank's.
    int found = 0;
    PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, everyone(), &found, MPI_STATUS_IGNORE);
    if (!message::engine().quiet()) {
      const message::Engine::Lock lock(message::engine());
      message::engine().advance();
    }
    if (probes > probes_before_yield) sched_yield();
  }
  return ballot_.tally();
}

}  // namespace ferry::team
