#pragma once
#include <optional>
#include <unordered_map>

#include "gpu/nccl.hpp"
#include "team/ballot.hpp"
#include "team/neighbours.hpp"
#include "team/queue.hpp"
#include "team/twin.hpp"

namespace ferry::team {

// The ranks of an intracommunicator that are this rank's neighbours, itself too. Sorted.
std::vector<int> mates_in(const route::Job& job, MPI_Comm comm);

// The ranks of one of the user's communicators, as they work together on its collectives. A member
// is named by its rank in `everyone`. Only the collective at the head of the queue uses a team.
class Team {
 public:
  // Collective over the twin, whose ranks must all belong to the job.
  Team(const route::Job& job, OwnedComm twin);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();
  // Whether a member has too many teams. Each takes communicators, of which MPIs have few.
  bool one_too_many() const { return one_too_many_; }

  MPI_Comm twin() const { return twin_.get(); }
  // A bystander's count of 0 can put Open MPI's ranks out of step, so on an intercommunicator the
  // user's calls have a twin of their own.
  MPI_Comm twin_for_users_calls() const {
    return second_twin_.get() != MPI_COMM_NULL ? second_twin_.get() : twin();
  }
  // The twin, or both groups of an intercommunicator.
  MPI_Comm everyone() const { return merged_.get() != MPI_COMM_NULL ? merged_.get() : twin(); }
  // The first mate of each node. Null on other ranks, and unless `has_levels`.
  MPI_Comm leaders() const { return leaders_.get(); }
  std::uint64_t id() const { return id_; }
  int size() const { return size_; }
  int me() const { return me_; }
  // The member that a call on the communicator names by this rank.
  int member(int peer) const { return first_peer_ + peer; }
  int job_rank(int member);

  // The members on this node, sorted. A mate's place among them is its seat.
  const std::vector<int>& mates() const { return mates_; }
  std::optional<std::size_t> seat_of(int member) const;
  std::size_t seat() const { return seat_; }
  bool on_one_node() const { return std::cmp_equal(mates_.size(), size_); }
  // Whether there are several nodes, and some have several members.
  bool has_levels() const { return has_levels_; }
  NeighbourOrder& neighbour_order() { return neighbour_order_; }

  // Numbers the calls on the communicator.
  std::uint64_t count_call() { return ++calls_; }
  Ballot& ballot() { return ballot_; }
  Queue& queue() { return *queue_; }
  // ORs the members' words, for a blocking call. Call it without the lock, once the queue is empty.
  std::uint64_t vote_now(std::uint64_t word);

  // What collectives have learnt. All are the same on every member, or for `ipc_refused`, every mate.
  struct Habit {
    bool on_gpu = false;
    unsigned streak = 0;
  } neighbour_habit;
  std::vector<std::vector<int>> nodes;  // each one's members; empty until a collective needs them
  bool ipc_refused = false;
  bool nccl_refused = false;
  std::unique_ptr<gpu::Nccl> nccl;

 private:
  void find_mates();
  bool share_ballot(std::optional<SharedFile>& file);

  const route::Job& job_;
  OwnedComm twin_, second_twin_, merged_, leaders_;
  MPI_Group members_ = MPI_GROUP_NULL, whole_job_ = MPI_GROUP_NULL;
  std::uint64_t id_ = 0, calls_ = 0;
  int size_ = 0, me_ = 0, first_peer_ = 0;
  std::unordered_map<int, int> job_ranks_;
  std::vector<int> mates_;
  std::size_t seat_ = 0;
  bool has_levels_ = false, one_too_many_ = false;
  NeighbourOrder neighbour_order_;
  Ballot ballot_;
  std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace ferry::team
