#include "mpi/communicators.hpp"

#include "runtime/engine.hpp"

namespace ferry::mpi {
namespace {

Communicator* users_own(const MPI_Comm* comm) {
  if (comm == nullptr || *comm == MPI_COMM_NULL || *comm == MPI_COMM_WORLD || *comm == MPI_COMM_SELF)
    return nullptr;
  return Communicator::if_known(*comm);
}

// The parts of a split share an id, but no process.
Topic id_for_child_of(MPI_Comm parent) {
  Communicator* const known = Communicator::if_known(parent);
  return known != nullptr ? known->next_topic() : 0;
}

Task<> finish_duplication(Operation& op, MPI_Request request, MPI_Comm made, Topic id, Assertion assertion) {
  co_await op.end_of(request);
  if (op.failed()) co_return;
  Communicator::enter(made, id);
  assertion.keep_for_comm(made);
}

}  // namespace

int derive_communicator(int code, MPI_Comm parent, const MPI_Comm* made) {
  const Topic id = code == MPI_SUCCESS ? id_for_child_of(parent) : 0;
  if (id == 0) return join_communicator(code, made);
  if (*made != MPI_COMM_NULL) Communicator::enter(*made, id);
  return code;
}

int join_communicator(int code, const MPI_Comm* made) {
  if (code != MPI_SUCCESS || *made == MPI_COMM_NULL) return code;
  Communicator::enter(*made, 0);
  Communicator::of(*made).agree_on_id();
  return code;
}

int start_duplication(MPI_Comm parent, const MPI_Comm* made, MPI_Request* request,
                      const std::function<int()>& host_call, const Assertion& assertion) {
  coll::await_launches(parent, false);
  pass_on(host_call());
  const Lock lock;
  const Topic id = id_for_child_of(parent);
  Communicator::expect(*made, id);
  return engine().requests.issue(
      parent, request, [&] { return make_operation(finish_duplication, *request, *made, id, assertion); });
}

int free_communicator(MPI_Comm* comm) {
  if (comm == nullptr) return PMPI_Comm_free(comm);
  if (Communicator* const known = users_own(comm); known != nullptr && known->postpone_free()) {
    *comm = MPI_COMM_NULL;
    return MPI_SUCCESS;
  }
  return Communicator::free(*comm, [&] { return PMPI_Comm_free(comm); });
}

int disconnect_communicator(MPI_Comm* comm) {
  if (comm == nullptr) return PMPI_Comm_disconnect(comm);
  if (users_own(comm) != nullptr) {
    const Lock lock;
    drive([&] { return !engine().requests.has_detached_on(*comm); });
    engine().requests.forget_communicator(*comm);
  }
  return in_order(*comm,
                  [&] { return Communicator::free(*comm, [&] { return PMPI_Comm_disconnect(comm); }); });
}

}  // namespace ferry::mpi
