// The beginning and end of the user's communicators.
#include "message/point_to_point.hpp"
#include "mpi/lifetime.hpp"
#include "team/roster.hpp"

namespace ferry::mpi {
namespace {

using message::Communicator;
using message::Engine;
using message::engine;

Communicator* known(const MPI_Comm* comm) {
  if (comm == nullptr || *comm == MPI_COMM_NULL || *comm == MPI_COMM_WORLD || *comm == MPI_COMM_SELF)
    return nullptr;
  return Communicator::if_known(*comm);
}

class Duplication final : public message::Operation {
 public:
  Duplication(MPI_Request request, MPI_Comm made, Assertion assertion)
      : request_(request), made_(made), assertion_(std::move(assertion)) {
    team::duplication_began();
  }

 private:
  message::State step() override {
    int done = 0;
    const int code = PMPI_Test(&request_, &done, MPI_STATUS_IGNORE);
    if (code == MPI_SUCCESS && done == 0) return message::State::with_mpi;
    team::duplication_ended(code == MPI_SUCCESS ? made_ : MPI_COMM_NULL);
    pass_on(code);
    assertion_.keep_for_comm(made_);
    return message::State::complete;
  }

  MPI_Request request_;
  MPI_Comm made_;
  Assertion assertion_;
};

}  // namespace

int with_team(int code, const MPI_Comm* made, MPI_Comm parent) {
  if (code == MPI_SUCCESS) team::found_team(*made, parent);
  return code;
}

int watch_duplication(int code, const MPI_Comm* made, MPI_Comm parent, MPI_Request* request,
                      const Assertion& assertion) {
  if (code != MPI_SUCCESS) return code;
  const Engine::Lock lock(engine());
  return message::issue(parent, request,
                        [&] { return std::make_unique<Duplication>(*request, *made, assertion); });
}

int free_communicator(MPI_Comm* comm) {
  Engine::Lock lock(engine());
  Communicator* communicator = known(comm);
  if (communicator == nullptr || !communicator->postpone_free())
    return lock.without([&] { return PMPI_Comm_free(comm); });
  *comm = MPI_COMM_NULL;
  return MPI_SUCCESS;
}

int disconnect_communicator(MPI_Comm* comm) {
  Engine::Lock lock(engine());
  if (known(comm) != nullptr) {
    lock.drive([&] { return !engine().requests().has_detached_on(*comm); });
    engine().requests().forget_communicator(*comm);
  }
  return lock.without([&] { return PMPI_Comm_disconnect(comm); });
}

}  // namespace ferry::mpi
