#include "compat/first_comm.hpp"

#include <dlfcn.h>

namespace ferry::compat {
namespace {

// MPICH keeps this call's messages apart from all but those of another such call with the same tag.
int create_with_rare_tag(MPI_Group everyone, MPI_Comm* made) {
  constexpr int rare_tag = 32749;
  return PMPI_Comm_create_group(MPI_COMM_WORLD, everyone, rare_tag, made);
}

#if FERRY_MAY_BE_MPICH
int create_unseen(MPI_Group everyone, MPI_Comm* made) { return create_with_rare_tag(everyone, made); }
#else
// Open MPI 4 and 5 send them as ordinary messages with that tag. MPI_ANY_TAG matches no negative tag, but
// only the function beneath the MPI call takes one. Their own start at -7.
int create_unseen(MPI_Group everyone, MPI_Comm* made) {
  constexpr int unused_tag = -3;
  const auto create = reinterpret_cast<int (*)(MPI_Comm, MPI_Group, int, MPI_Comm*)>(
      dlsym(RTLD_DEFAULT, "ompi_comm_create_group"));
  if (create == nullptr) return create_with_rare_tag(everyone, made);
  return create(MPI_COMM_WORLD, everyone, unused_tag, made) == 0 ? MPI_SUCCESS : MPI_ERR_INTERN;
}
#endif

}  // namespace

MPI_Comm first_private_comm(MPI_Group everyone) {
  MPI_Comm made = MPI_COMM_NULL;
  check_mpi(create_unseen(everyone, &made));
  PMPI_Comm_set_errhandler(made, MPI_ERRORS_RETURN);
  return made;
}

}  // namespace ferry::compat
