#include "message/communicator.hpp"

#include <fmt/format.h>
#include <vector>

#include "datatype/lazy_handle.hpp"
#include "message/engine.hpp"

namespace ferry::message {
namespace {

auto* const let_go = new std::vector<MPI_Comm>;

constinit CommKey communicator_key([](MPI_Comm, int, void* known, void*) -> int {
  delete static_cast<Communicator*>(known);
  return MPI_SUCCESS;
});

}  // namespace

Communicator::Communicator(MPI_Comm handle) : handle_(handle) {
  // Requests that have no communicator use this one, even in a program that has only sessions.
  if (handle == MPI_COMM_SELF) return;
  int inter = 0;
  pass_on(PMPI_Comm_test_inter(handle, &inter));
  inter_ = inter != 0;
  pass_on(inter_ ? PMPI_Comm_remote_size(handle, &peers_) : PMPI_Comm_size(handle, &peers_));
}

Communicator* Communicator::if_known(MPI_Comm handle) {
  if (handle == MPI_COMM_WORLD) {
    static auto* const world = new Communicator(handle);
    return world;
  }
  // MPI_Finalize deletes this one's attributes while requests may still use it.
  if (handle == MPI_COMM_SELF) {
    static auto* const self = new Communicator(handle);
    return self;
  }
  void* known = nullptr;
  int found = 0;
  pass_on(PMPI_Comm_get_attr(handle, communicator_key.get(), &known, &found));
  return found != 0 ? static_cast<Communicator*>(known) : nullptr;
}

Communicator& Communicator::of(MPI_Comm handle) {
  if (Communicator* known = if_known(handle)) return *known;
  auto created = std::make_unique<Communicator>(handle);
  pass_on(PMPI_Comm_set_attr(handle, communicator_key.get(), created.get()));
  return *created.release();
}

int Communicator::job_rank(int rank) {
  if (handle_ == MPI_COMM_WORLD) return rank;
  const route::Job& job = engine().job();
  if (job.solitary()) return MPI_UNDEFINED;
  const auto [known, is_new] = job_ranks_.try_emplace(rank, MPI_UNDEFINED);
  if (is_new) {
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    PMPI_Comm_group(job.control(), &everyone);
    pass_on(inter_ ? PMPI_Comm_remote_group(handle_, &group) : PMPI_Comm_group(handle_, &group));
    PMPI_Group_translate_ranks(group, 1, &rank, everyone, &known->second);
    PMPI_Group_free(&group);
    PMPI_Group_free(&everyone);
  }
  return known->second;
}

Hold::~Hold() {
  if (held_ == nullptr || --held_->holders_ > 0 || !held_->freed_) return;
  let_go->push_back(held_->handle_);
  any_let_go = true;
}

void free_communicators_let_go() {
  std::vector<MPI_Comm> handles;
  {
    const Engine::Lock lock(engine());
    handles.swap(*let_go);
    any_let_go = false;
  }
  engine().hand_over();
  for (MPI_Comm& handle : handles) PMPI_Comm_free(&handle);
}

void check_envelope(const route::Job& job, const Envelope& envelope, bool receiving) {
  const int peers = Communicator::of(envelope.comm).peers();
  const bool special_rank = envelope.rank == MPI_PROC_NULL || (receiving && envelope.rank == MPI_ANY_SOURCE);
  if (!special_rank && (envelope.rank < 0 || envelope.rank >= peers)) {
    throw Error(Fault::rank, fmt::format("rank {} is not among the communicator's {}", envelope.rank, peers));
  }
  if (!(receiving && envelope.tag == MPI_ANY_TAG) && (envelope.tag < 0 || envelope.tag > job.largest_tag())) {
    throw Error(Fault::tag, fmt::format("tag {} is not between 0 and {}", envelope.tag, job.largest_tag()));
  }
}

}  // namespace ferry::message
