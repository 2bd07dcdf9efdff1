#include "mpi/own_session.hpp"

#include "mpi/info.hpp"
#include "mpi/lifetime.hpp"

namespace ferry::mpi {

OwnSession::OwnSession() {
  const Info info(MPI_INFO_NULL);
  ask_for_threads(info.get());
  check_mpi(PMPI_Session_init(info.get(), MPI_ERRORS_RETURN, &session_));
  // Communicators that are made at the same time need different tags.
  const std::string tag = "ferry-alone-" + std::to_string(launch_rank());
  MPI_Group self = MPI_GROUP_NULL;
  int code = PMPI_Group_from_session_pset(session_, "mpi://SELF", &self);
  if (code == MPI_SUCCESS) {
    code = PMPI_Comm_create_from_group(self, tag.c_str(), MPI_INFO_NULL, MPI_ERRORS_RETURN, &alone_);
    PMPI_Group_free(&self);
  }
  if (code != MPI_SUCCESS) PMPI_Session_finalize(&session_);
  check_mpi(code);
  PMPI_Comm_set_errhandler(alone_, MPI_ERRORS_RETURN);
  host_mpi_has_world = false;
}

OwnSession::~OwnSession() {
  host_mpi_has_world = true;
  PMPI_Comm_free(&alone_);
  PMPI_Session_finalize(&session_);
}

int OwnSession::launch_rank() const {
  MPI_Group everyone = MPI_GROUP_NULL;
  int rank = 0;
  if (PMPI_Group_from_session_pset(session_, "mpi://WORLD", &everyone) != MPI_SUCCESS) return rank;
  PMPI_Group_rank(everyone, &rank);
  PMPI_Group_free(&everyone);
  return rank;
}

void ask_for_threads(MPI_Info info) {
  if (raises_thread_level()) check_mpi(PMPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE"));
}

}  // namespace ferry::mpi
