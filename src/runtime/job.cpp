#include "runtime/job.hpp"

#include <random>

#include "compat/gpu_aware_mpi.hpp"
#include "compat/nccl_network.hpp"
#include "compat/quirks.hpp"
#include "gpu/node_gpu_table.hpp"
#include "gpu/platform.hpp"
#include "runtime/configuration.hpp"
#include "runtime/group.hpp"
#include "support/lock.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace ferry {
namespace {

// Every byte has its high bit set, so that no zero-filled or text buffer comes close.
Secret make_secret() {
  std::random_device source;
  std::uniform_int_distribution<std::uint64_t> any;
  constexpr std::uint64_t high_bits = 0x8080808080808080;
  return {any(source) | high_bits, any(source) | high_bits};
}

JobSettings own_settings(Threading threading, int rank) {
  return {static_cast<std::int64_t>(threading),
          gpu::driver_installed() ? 0 : 1,
          narrow<std::int64_t>(settings().collective_threshold),
          narrow<std::int64_t>(settings().chunk_size),
          narrow<std::int64_t>(gpu::DevicePool::slab_bytes() / 2),
          static_cast<std::int64_t>(settings().nccl),
          threading != Threading::no_helper && compat::host_mpi_takes_gpu_memory() ? 1 : 0,
          rank != 0 || settings().report ? 1 : 0,
          rank != 0 || !settings().trace_file.empty() ? 1 : 0};
}

}  // namespace

Job::Job(MPI_Comm control, Threading threading)
    : threading_(threading),
      control_(control),
      alone_(private_comm(control_, OwnedGroup(MPI_COMM_SELF).get())) {
  PMPI_Comm_rank(control_, &rank_);
  PMPI_Comm_size(control_, &size_);
  find_largest_tag(MPI_COMM_WORLD);
  start_from_first_rank();
  agree_on_settings();
  node_ = Node(rank_);
  if (cooperates()) meet_node();
  compat::note_host_mpi_network();
}

// Without a configuration file, one broadcast does.
void Job::start_from_first_rank() {
  std::string entries = rank_ == 0 ? configured_entries() : "";
  struct {
    Secret secret;
    std::size_t entries_bytes;
  } first{rank_ == 0 ? make_secret() : Secret{}, entries.size()};
  check_mpi(PMPI_Bcast(&first, sizeof first, MPI_BYTE, 0, control_));
  secret_ = first.secret;
  if (first.entries_bytes == 0) return;
  entries.resize(first.entries_bytes);
  check_mpi(PMPI_Bcast(entries.data(), narrow<int>(entries.size()), MPI_BYTE, 0, control_));
  tune_settings(split(entries, '\n'), Precedence::below_variables);
}

void Job::agree_on_settings() {
  JobSettings least = own_settings(threading_, rank_);
  check_mpi(unlocked([&] {
    return PMPI_Allreduce(MPI_IN_PLACE, &least, sizeof least / sizeof(std::int64_t), MPI_INT64_T, MPI_MIN,
                          control_);
  }));
  agreed_ = least;
}

Job Job::solitary_on(MPI_Comm alone) {
  Job job;
  job.solitary_ = true;
  job.control_ = job.alone_ = alone;
  job.secret_ = make_secret();
  job.agreed_ = own_settings(Threading::no_helper, 0);
  job.find_largest_tag(alone);
  return job;
}

void Job::find_largest_tag(MPI_Comm comm) {
  int* largest_tag = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
  if (found != 0) largest_tag_ = *largest_tag;
}

void Job::meet_node() {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm everyone = compat::polls_parents_of_communicators
                          ? private_comm(MPI_COMM_WORLD, OwnedGroup(MPI_COMM_WORLD).get())
                          : control_;
  check_mpi(PMPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine));
  if (everyone != control_) PMPI_Comm_free(&everyone);
  int size = 0;
  int place = 0;
  PMPI_Comm_size(machine, &size);
  PMPI_Comm_rank(machine, &place);
  const int per_node = settings().ranks_per_node == 0 ? size : narrow<int>(settings().ranks_per_node);
  const std::array mine{rank_, takes_tickets() ? place / per_node : -1};
  std::vector<std::array<int, 2>> all(narrow<std::size_t>(size));
  check_mpi(PMPI_Allgather(mine.data(), 2, MPI_INT, all.data(), 2, MPI_INT, machine));
  std::vector<int> local_ranks;
  for (const auto [rank, node] : all) {
    if (rank == rank_ || (takes_tickets() && node == mine[1])) local_ranks.push_back(rank);
  }

  SharedMemory table(machine, "ferry-gpus", all.size() * gpu::gpu_table_bytes_per_rank);
  if (table.file) gpu::join_gpu_table(std::move(table.mapping), narrow<std::size_t>(place));
  MPI_Comm node = machine;
  if (local_ranks.size() < all.size()) check_mpi(PMPI_Comm_split(machine, local_ranks.front(), 0, &node));
  node_.join(node, std::move(local_ranks));
  if (node != machine) PMPI_Comm_free(&node);
  PMPI_Comm_free(&machine);

  if (on_one_node()) return;
  const int own = takes_tickets() ? node_.ranks().front() : -1 - rank_;
  nodes_.resize(narrow<std::size_t>(size_));
  check_mpi(PMPI_Allgather(&own, 1, MPI_INT, nodes_.data(), 1, MPI_INT, control_));
}

void Job::leave() {
  node_.leave();
  if (solitary_) return;
  PMPI_Comm_free(&alone_);
  PMPI_Comm_free(&control_);
}

}  // namespace ferry
