#include "runtime/group.hpp"

#include <numeric>

#include "runtime/engine.hpp"
#include "runtime/postponed.hpp"

namespace ferry {

OwnedGroup::~OwnedGroup() {
  if (may_call_mpi()) {
    PMPI_Group_free(&group_);
  } else {
    postpone([group = group_]() mutable { PMPI_Group_free(&group); });
  }
}

void OwnedGroup::prepend(const OwnedGroup& other) {
  MPI_Group before = group_;
  check_mpi(PMPI_Group_union(other.group_, before, &group_));
  PMPI_Group_free(&before);
}

void OwnedGroup::append(const OwnedGroup& other) {
  MPI_Group before = group_;
  check_mpi(PMPI_Group_union(before, other.group_, &group_));
  PMPI_Group_free(&before);
}

std::vector<int> translate_ranks(MPI_Group from, std::span<const int> ranks, MPI_Group to) {
  std::vector<int> found(ranks.size());
  if (!ranks.empty())
    PMPI_Group_translate_ranks(from, narrow<int>(ranks.size()), ranks.data(), to, found.data());
  return found;
}

std::vector<int> translate_ranks(MPI_Group from, MPI_Group to) {
  int size = 0;
  PMPI_Group_size(from, &size);
  std::vector<int> ranks(narrow<std::size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return from == to ? ranks : translate_ranks(from, ranks, to);
}

Group::Group(MPI_Comm comm) : members_(comm), is_world_(comm == MPI_COMM_WORLD) {
  int inter = 0;
  PMPI_Comm_test_inter(comm, &inter);
  if (inter != 0) {
    const OwnedGroup remote(comm, true);
    const OwnedGroup job(engine().job.control());
    const auto first_of = [&](const OwnedGroup& group) {
      return translate_ranks(group.get(), std::array{0}, job.get())[0];
    };
    if (first_of(members_) < first_of(remote)) PMPI_Group_size(members_.get(), &first_peer_);
    first_peer_ > 0 ? members_.append(remote) : members_.prepend(remote);
  }
  PMPI_Group_size(members_.get(), &size_);
  PMPI_Group_rank(members_.get(), &me_);
}

int Group::job_rank(int member) {
  if (is_world_) return member;
  if (engine().job.solitary()) return MPI_UNDEFINED;
  const auto [known, is_new] = known_job_ranks_.try_emplace(member);
  if (is_new)
    known->second =
        translate_ranks(members_.get(), std::array{member}, OwnedGroup(engine().job.control()).get())[0];
  return known->second;
}

std::vector<int> Group::job_ranks() const {
  return translate_ranks(members_.get(),
                         is_world_ ? members_.get() : OwnedGroup(engine().job.control()).get());
}

bool Group::is_in_job() { return std::ranges::count(job_ranks(), MPI_UNDEFINED) == 0; }

std::vector<int> Group::members_in(MPI_Group other) const {
  std::vector<int> members = translate_ranks(other, members_.get());
  std::erase(members, MPI_UNDEFINED);
  return members;
}

const std::vector<int>& Group::find_local() {
  const std::vector<int>& ranks = engine().job.node().ranks();
  local_ = translate_ranks(OwnedGroup(engine().job.control()).get(), ranks, members_.get());
  for (std::size_t i = 0; i < ranks.size(); ++i) known_job_ranks_[local_[i]] = ranks[i];
  std::erase(local_, MPI_UNDEFINED);
  std::ranges::sort(local_);
  return local_;
}

std::optional<std::size_t> Group::local_index(int member) {
  const auto found = std::ranges::lower_bound(local(), member);
  if (found == local_.end() || *found != member) return std::nullopt;
  return found - local_.begin();
}

const std::vector<std::vector<int>>& Group::nodes() {
  if (!nodes_.empty()) return nodes_;
  std::unordered_map<int, std::size_t> places;
  int member = 0;
  for (const int rank : job_ranks()) {
    const auto [place, is_new] = places.try_emplace(engine().job.node_of(rank), nodes_.size());
    node_places_.push_back(narrow<int>(place->second));
    if (is_new) leaders_.push_back(member);
    (is_new ? nodes_.emplace_back() : nodes_[place->second]).push_back(member++);
  }
  return nodes_;
}

int Group::node_of(int member) {
  nodes();
  return node_places_.at(narrow<std::size_t>(member));
}

const std::vector<int>& Group::leaders() {
  nodes();
  return leaders_;
}

}  // namespace ferry
