#include "runtime/node.hpp"

#include <fcntl.h>

#include <algorithm>

#include "support/log.hpp"
#include "support/tuning.hpp"

namespace ferry {
namespace {

// The system drops a process's locks however that ends.
flock byte_lock(std::size_t index) {
  flock range{};
  range.l_type = F_WRLCK;
  range.l_start = narrow<off_t>(index);
  range.l_len = 1;
  return range;
}

}  // namespace

SharedMemory::SharedMemory(MPI_Comm comm, const char* label, std::size_t bytes) {
  int place = 0;
  PMPI_Comm_rank(comm, &place);
  SharedFile::Key key;
  const auto open = [&](const auto&... arguments) {
    try {
      file = std::make_unique<SharedFile>(arguments...);
      mapping = file->map();
      key = file->key();
    } catch (const Error& error) {
      say_once("node", std::string(error.what()) +
                           "; a node's ranks will reach each other through the host MPI. Run them as one "
                           "user, in one PID or network namespace");
    }
  };
  if (place == 0) open(label, bytes);
  check_mpi(PMPI_Bcast(&key, sizeof key, MPI_BYTE, 0, comm));
  if (place != 0 && key.process != 0) open(key);
  int all_have_it = mapping.bytes() == bytes ? 1 : 0;
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_INT, MPI_MIN, comm));
  if (all_have_it == 0) *this = SharedMemory();
}

Node::Node(int rank) : ranks_{rank} {}

void Node::join(MPI_Comm comm, std::vector<int> ranks) {
  const std::size_t count = ranks.size();
  if (count == 1) return;
  memory_ = SharedMemory(comm, "ferry-rings", count * (sizeof(RankState) + count * tuning::ring_bytes));
  if (!memory_.file) return;
  const int rank = std::exchange(ranks_, std::move(ranks)).front();
  own_ = index_of(rank);
  states_ = reinterpret_cast<RankState*>(pointer_to(memory_.mapping.start()));
  const flock range = byte_lock(own_);
  own().present = fcntl(memory_.file->descriptor(), F_SETLK, &range) == 0;
}

std::size_t Node::search_for(int rank) const {
  const auto found = std::ranges::lower_bound(ranks_, rank);
  return found != ranks_.end() && *found == rank ? narrow<std::size_t>(found - ranks_.begin())
                                                 : ranks_.size();
}

Address Node::ring(std::size_t from, std::size_t to) const {
  return address_of(states_ + ranks_.size()) + (to * ranks_.size() + from) * tuning::ring_bytes;
}

bool Node::has_died(std::size_t index) const {
  flock range = byte_lock(index);
  return index != own_ && states_[index].present && fcntl(memory_.file->descriptor(), F_GETLK, &range) == 0 &&
         range.l_type == F_UNLCK && states_[index].present;
}

}  // namespace ferry
