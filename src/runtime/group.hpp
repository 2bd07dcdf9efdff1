#pragma once
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "compat/host_mpi.hpp"

namespace ferry {

class OwnedGroup : Immovable {
 public:
  explicit OwnedGroup(MPI_Comm comm, bool remote = false) {
    pass_on(remote ? PMPI_Comm_remote_group(comm, &group_) : PMPI_Comm_group(comm, &group_));
  }
  // Takes what `get` makes.
  template <class Get>
  requires std::is_invocable_v<Get, MPI_Group*>
  explicit OwnedGroup(const Get& get) { pass_on(get(&group_)); }
  ~OwnedGroup();

  MPI_Group get() const { return group_; }
  void prepend(const OwnedGroup& other);
  void append(const OwnedGroup& other);

 private:
  MPI_Group group_ = MPI_GROUP_NULL;
};

// The numbers in `to` of some ranks of `from`, or of all. MPI_UNDEFINED stands for one that is not there.
std::vector<int> translate_ranks(MPI_Group from, std::span<const int> ranks, MPI_Group to);
std::vector<int> translate_ranks(MPI_Group from, MPI_Group to);

// The processes of a communicator, as the job knows them. It outlives the communicator. A member is named by
// its rank; on an intercommunicator, the two groups are numbered one after the other. Use it under the lock.
class Group {
 public:
  explicit Group(MPI_Comm comm);

  int size() const { return size_; }
  int me() const { return me_; }
  // The member that a call names by a rank, which is one of the remote group, if any.
  int member(int peer) const { return first_peer_ + peer; }

  // MPI_UNDEFINED for a process of another job.
  int job_rank(int member);
  bool is_in_job();
  // The members that are in another group.
  std::vector<int> members_in(MPI_Group other) const;

  // The rest is for a group that is in the job. Once `local` has been called, nothing about the members on
  // this node needs a call of the host MPI's.
  // The members on this node, sorted. A member's place among them is its local index.
  const std::vector<int>& local() { return local_.empty() ? find_local() : local_; }
  std::optional<std::size_t> local_index(int member);
  std::size_t own_index() { return local_index(me_).value(); }
  bool on_one_node() { return std::cmp_equal(local().size(), size_); }
  // Each node's members, and the first of them, its leader. Both are in the order of the leaders.
  const std::vector<std::vector<int>>& nodes();
  const std::vector<int>& leaders();
  int node_of(int member);
  // Whether there are several nodes, and some have several members.
  bool has_levels() { return !on_one_node() && std::cmp_less(nodes().size(), size_); }

 private:
  const std::vector<int>& find_local();
  std::vector<int> job_ranks() const;

  OwnedGroup members_;
  int size_ = 0, me_ = 0, first_peer_ = 0;
  bool is_world_;
  std::unordered_map<int, int> known_job_ranks_;
  std::vector<int> local_, leaders_, node_places_;
  std::vector<std::vector<int>> nodes_;
};

}  // namespace ferry
