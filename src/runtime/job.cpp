#include "runtime/job.hpp"

#include <random>

#include "compat/gpu_aware_mpi.hpp"
#include "gpu/node_gpu_table.hpp"
#include "gpu/platform.hpp"
#include "runtime/group.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/shared_file.hpp"
#include "support/tuning.hpp"

namespace ferry {
namespace {

// Every byte has its high bit set, so that no zero-filled or text buffer comes close.
Secret make_secret() {
  std::random_device source;
  std::uniform_int_distribution<std::uint64_t> any;
  constexpr std::uint64_t high_bits = 0x8080808080808080;
  return {any(source) | high_bits, any(source) | high_bits};
}

JobSettings own_settings(bool has_helper, int rank) {
  return {has_helper ? 1 : 0,
          gpu::driver_installed() ? 0 : 1,
          narrow<std::int64_t>(settings().collective_threshold),
          narrow<std::int64_t>(settings().chunk_size),
          narrow<std::int64_t>(gpu::DevicePool::slab_bytes() / 2),
          static_cast<std::int64_t>(settings().nccl),
          has_helper && compat::host_mpi_takes_gpu_memory() ? 1 : 0,
          rank != 0 || settings().report ? 1 : 0,
          rank != 0 || !settings().trace_file.empty() ? 1 : 0};
}

// Collective over a machine's ranks. The result is empty on all of them if any cannot have the memory.
Mapping share_memory(MPI_Comm machine, int place, const char* label, std::size_t bytes) {
  std::optional<SharedFile> file;  // open until every rank has mapped it
  SharedFile::Key key;
  Mapping mapping;
  const auto trying = [](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      say_once("node", std::string(error.what()) +
                           "; a node's ranks will take longer to agree. Let them share one PID namespace");
    }
  };
  if (place == 0) trying([&] { key = file.emplace(label, bytes).key(); });
  check_mpi(PMPI_Bcast(&key, sizeof key, MPI_BYTE, 0, machine));
  if (key.process != 0) trying([&] { mapping = SharedFile(key).map(); });
  int all_have_it = mapping.bytes() == bytes ? 1 : 0;
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_INT, MPI_MIN, machine));
  return all_have_it != 0 ? std::move(mapping) : Mapping();
}

}  // namespace

Job::Job(bool has_helper)
    : has_helper_(has_helper),
      control_(private_comm(MPI_COMM_WORLD, OwnedGroup(MPI_COMM_WORLD).get())),
      alone_(private_comm(control_, OwnedGroup(MPI_COMM_SELF).get())) {
  PMPI_Comm_rank(control_, &rank_);
  PMPI_Comm_size(control_, &size_);
  find_largest_tag(MPI_COMM_WORLD);
  if (rank_ == 0) secret_ = make_secret();
  check_mpi(PMPI_Bcast(secret_.data(), sizeof secret_, MPI_BYTE, 0, control_));
  agreed_ = own_settings(has_helper, rank_);
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &agreed_, sizeof agreed_ / sizeof(std::int64_t), MPI_INT64_T,
                           MPI_MIN, control_));
  local_ranks_ = {rank_};
  if (cooperates()) meet_node();
}

Job Job::solitary_on(MPI_Comm alone) {
  Job job;
  job.solitary_ = true;
  job.control_ = job.alone_ = alone;
  job.secret_ = make_secret();
  job.agreed_ = own_settings(false, 0);
  job.find_largest_tag(alone);
  return job;
}

void Job::find_largest_tag(MPI_Comm comm) {
  int* largest_tag = nullptr;
  int found = 0;
  PMPI_Comm_get_attr(comm, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
  if (found != 0) largest_tag_ = *largest_tag;
}

// The split is of a copy, so that it leaves Open MPI nothing to poll; see `private_comm`.
void Job::meet_node() {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm everyone = private_comm(MPI_COMM_WORLD, OwnedGroup(MPI_COMM_WORLD).get());
  check_mpi(PMPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine));
  PMPI_Comm_free(&everyone);
  int size = 0;
  int place = 0;
  PMPI_Comm_size(machine, &size);
  PMPI_Comm_rank(machine, &place);
  const int per_node = settings().ranks_per_node == 0 ? size : narrow<int>(settings().ranks_per_node);
  const std::array mine{rank_, has_helper_ ? place / per_node : -1};
  std::vector<std::array<int, 2>> all(narrow<std::size_t>(size));
  check_mpi(PMPI_Allgather(mine.data(), 2, MPI_INT, all.data(), 2, MPI_INT, machine));
  if (has_helper_) local_ranks_.clear();
  for (const auto [rank, node] : all) {
    if (has_helper_ && node == mine[1]) local_ranks_.push_back(rank);
  }

  Mapping table = share_memory(machine, place, "ferry-gpus", all.size() * gpu::gpu_table_bytes_per_rank);
  if (table.bytes() > 0) gpu::join_gpu_table(std::move(table), narrow<std::size_t>(place));
  MPI_Comm node = MPI_COMM_NULL;
  check_mpi(PMPI_Comm_split(machine, local_ranks_.front(), 0, &node));
  if (const std::size_t ranks = local_ranks_.size(); ranks > 1)
    rings_ =
        share_memory(node, rank_ - local_ranks_.front(), "ferry-rings", ranks * ranks * tuning::ring_bytes);
  PMPI_Comm_free(&node);
  PMPI_Comm_free(&machine);

  if (on_one_node()) return;
  const int own = has_helper_ ? local_ranks_.front() : -1 - rank_;
  nodes_.resize(narrow<std::size_t>(size_));
  check_mpi(PMPI_Allgather(&own, 1, MPI_INT, nodes_.data(), 1, MPI_INT, control_));
}

void Job::leave() {
  if (solitary_) return;
  PMPI_Comm_free(&alone_);
  PMPI_Comm_free(&control_);
}

}  // namespace ferry
