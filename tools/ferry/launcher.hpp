// What can be known of the launcher before MPI starts.
#pragma once
#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace ferry::command {

// The ABI that goes with the launcher that started this process. Empty if there is none.
std::string launcher_abi();
// The same for the mpiexec on PATH.
std::string abi_of_mpiexec();
// Directly, and not through an mpiexec inside the allocation.
bool started_by_srun();
// The MPI launcher or daemon above this process or, outside any job, the mpiexec on PATH. May be empty.
std::filesystem::path launcher_program();

// As Open MPI, Hydra, MVAPICH, PALS or Slurm tell them.
std::optional<std::size_t> launched_rank();
std::optional<std::size_t> launched_size();
std::optional<std::size_t> local_rank();
std::optional<std::size_t> local_size();

// The processes that this one's launcher has started on this node so far, by local rank.
std::map<std::size_t, pid_t> local_processes();

}  // namespace ferry::command
