#include "route/job.hpp"

#include <algorithm>
#include <optional>
#include <random>

#include "gpu/device_pool.hpp"
#include "gpu/node_gpu_table.hpp"
#include "route/native.hpp"
#include "support/settings.hpp"
#include "support/shared_file.hpp"

namespace ferry::route {
namespace {

// Every byte has its high bit set, so that no zero-filled or text buffer comes close.
Secret make_secret() {
  std::random_device source;
  std::uniform_int_distribution<std::uint64_t> any;
  constexpr std::uint64_t high_bits = 0x8080808080808080;
  return {any(source) | high_bits, any(source) | high_bits};
}

Terms own_terms(bool takes_tickets, int rank) {
  return {takes_tickets ? 1 : 0,
          narrow<std::int64_t>(settings().collective_threshold),
          narrow<std::int64_t>(settings().chunk_size),
          narrow<std::int64_t>(gpu::DevicePool::slab_bytes() / 2),
          static_cast<std::int64_t>(settings().nccl),
          takes_tickets && host_mpi_takes_gpu_memory() ? 1 : 0,
          rank != 0 || settings().report ? 1 : 0,
          rank != 0 || !settings().trace_file.empty() ? 1 : 0};
}

// The board only tunes copies, so a rank that cannot have it goes without.
void share_board(MPI_Comm machine) {
  int rank = 0;
  int size = 0;
  PMPI_Comm_rank(machine, &rank);
  PMPI_Comm_size(machine, &size);
  std::optional<SharedFile> file;
  SharedFile::Key key;
  try {
    if (rank == 0)
      key = file.emplace("ferry-board", narrow<std::size_t>(size) * gpu::gpu_table_bytes_per_rank).key();
  } catch (const Error&) {
    key = {};
  }
  check_mpi(PMPI_Bcast(&key, sizeof key, MPI_BYTE, 0, machine));
  try {
    if (key.process != 0) gpu::join_gpu_table(SharedFile(key).map(), narrow<std::size_t>(rank));
  } catch (const Error&) {
    file.reset();
  }
  check_mpi(PMPI_Barrier(machine));
}

}  // namespace

// Unlike MPI_Comm_dup, this leaves Open MPI no non-blocking collective machinery to poll for the
// rest of the run, which would slow every small message.
MPI_Comm copy_of_world() {
  MPI_Group everyone = MPI_GROUP_NULL;
  MPI_Comm copy = MPI_COMM_NULL;
  check_mpi(PMPI_Comm_group(MPI_COMM_WORLD, &everyone));
  check_mpi(PMPI_Comm_create_group(MPI_COMM_WORLD, everyone, 0, &copy));
  PMPI_Group_free(&everyone);
  PMPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
  return copy;
}

Job::Job(bool takes_tickets) : takes_tickets_(takes_tickets), control_(copy_of_world()) {
  PMPI_Comm_rank(control_, &rank_);
  PMPI_Comm_size(control_, &size_);
  find_largest_tag(MPI_COMM_WORLD);
  if (rank_ == 0) secret_ = make_secret();
  check_mpi(PMPI_Bcast(secret_.data(), sizeof secret_, MPI_BYTE, 0, control_));
  terms_ = own_terms(takes_tickets, rank_);
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &terms_, sizeof terms_ / sizeof(std::int64_t), MPI_INT64_T, MPI_MIN,
                           control_));
  meet_neighbours();
  if (terms_.all_take_tickets == 0) list_ticket_takers();
}

Job Job::solitary_on(MPI_Comm alone) {
  Job job;
  job.solitary_ = true;
  job.size_ = 1;
  job.control_ = alone;
  job.secret_ = make_secret();
  job.terms_ = own_terms(false, 0);
  job.find_largest_tag(alone);
  return job;
}

void Job::find_largest_tag(MPI_Comm comm) {
  int* largest_tag = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
  if (found != 0) largest_tag_ = *largest_tag;
}

void Job::list_ticket_takers() {
  ticket_takers_.resize(divide_up(narrow<std::size_t>(size_), 8));
  if (takes_tickets_) ticket_takers_[narrow<std::size_t>(rank_ / 8)] = narrow<std::uint8_t>(1 << rank_ % 8);
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, ticket_takers_.data(), narrow<int>(ticket_takers_.size()), MPI_BYTE,
                           MPI_BOR, control_));
}

bool Job::exchanges_tickets_with(int rank) const {
  if (!takes_tickets_ || rank < 0 || rank >= size_ || reaches_natively(rank)) return false;
  return ticket_takers_.empty() || (ticket_takers_[narrow<std::size_t>(rank / 8)] >> rank % 8 & 1) != 0;
}

void Job::meet_neighbours() {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm everyone = copy_of_world();
  check_mpi(PMPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine));
  PMPI_Comm_free(&everyone);
  int size = 0;
  int place = 0;
  PMPI_Comm_size(machine, &size);
  PMPI_Comm_rank(machine, &place);
  struct Card {
    int rank, node;  // a node of -1 takes no tickets
  };
  const int per_node = narrow<int>(settings().ranks_per_node);
  const int node = per_node == 0 ? 0 : place / per_node;
  const Card mine{rank_, takes_tickets_ ? node : -1};
  std::vector<Card> cards(narrow<std::size_t>(size));
  check_mpi(PMPI_Allgather(&mine, 2, MPI_INT, cards.data(), 2, MPI_INT, machine));
  for (const Card& card : cards) {
    if (takes_tickets_ && card.node == node) neighbours_.push_back(card.rank);
  }
  if (std::ranges::any_of(cards, [](const Card& card) { return card.node >= 0; })) share_board(machine);
  PMPI_Comm_free(&machine);
}

void Job::leave() {
  if (!solitary_) PMPI_Comm_free(&control_);
}

}  // namespace ferry::route
