#include "coll/validation.hpp"

#include "coll/usage.hpp"
#include "compat/truncation.hpp"
#include "datatype/arithmetic.hpp"
#include "runtime/engine.hpp"

namespace ferry::coll {
namespace {

// One side of a trial call. A rank in a Cartesian topology has two blocks.
class TrialSide : Immovable {
 public:
  explicit TrialSide(int count = 0, MPI_Datatype type = MPI_INT)
      : int_counts_{count}, counts_{count}, types_{type, type} {}

  Side in_form_of(const Side& user) {
    Side side{pointer, counts_[0], {}, types_[0], user.types != nullptr ? types_.data() : nullptr};
    if (user.counts.varies())
      side.counts = user.counts.holds_ints() ? Numbers(int_counts_.data()) : Numbers(counts_.data());
    if (user.displacements.varies()) side.displacements = zeros_.data();
    return side;
  }

  std::array<int, 2> buffer{};
  void* pointer = buffer.data();

 private:
  std::array<int, 2> int_counts_;
  std::array<MPI_Count, 2> counts_;
  std::array<MPI_Aint, 2> zeros_{};
  std::array<MPI_Datatype, 2> types_;
};

// Open MPI 4 gives some of these errors to MPI_COMM_WORLD's handler, as all MPIs do with MPI_Reduce_local's.
int run_trial(Call call, TrialSide& send, TrialSide& receive, bool may_raise) {
  const Lock lock;
  std::optional<compat::WorldMuted> muted;
  if (may_raise && world_is_running()) muted.emplace();
  call.send = send.in_form_of(call.send);
  call.receive = receive.in_form_of(call.receive);
  call.root = 0;
  call.info = MPI_INFO_NULL;
  call.comm = engine().job.alone();
  const int one = 1;
  const int periodic = 0;
  if (call.among_neighbors()) check_mpi(PMPI_Cart_create(call.comm, 1, &one, &periodic, 0, &call.comm));
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = call.pass_to_host(&request);
  if (code == MPI_SUCCESS && call.timing == Timing::nonblocking) PMPI_Wait(&request, MPI_STATUS_IGNORE);
  if (code == MPI_SUCCESS && call.timing == Timing::persistent) free_own_request(&request);
  if (call.among_neighbors()) PMPI_Comm_free(&call.comm);
  return code;
}

// The w calls often have a null type for an empty block, which MPICH accepts; a trial for each would be slow.
int try_types(const Call& call, const Side& side, int blocks) {
  for (int block = 0; block < (side.types != nullptr ? blocks : std::min(blocks, 1)); ++block) {
    const int count = side.counts[block] > 0 ? 1 : 0;
    MPI_Datatype type = side.type_of(block);
    if (datatype::try_message({&side, side.types != nullptr ? count : 1, type}, engine().job.alone()) ==
        MPI_SUCCESS)
      continue;
    TrialSide faulty(count, type);
    TrialSide other(0, call.reduces() ? type : MPI_INT);
    const bool raises = call.kind == Kind::reduce_local;
    return &side == &call.send ? run_trial(call, faulty, other, raises)
                               : run_trial(call, other, faulty, raises);
  }
  return MPI_SUCCESS;
}

int try_op(const Call& call) {
  MPI_Datatype type = call.receive.type;
  const bool is_users =
      !datatype::is_predefined_op(call.op) && call.op != MPI_REPLACE && call.op != MPI_NO_OP;
  if (is_users || !datatype::Data{nullptr, 0, type}.valid() || datatype::host_arithmetic_of(type, call.op))
    return MPI_SUCCESS;
  const Lock lock;
  return datatype::try_operation(call.op, type, engine().job.alone());
}

// Whether `one` is this rank's block of `all`, which MPICH takes to be packed.
bool is_own_block(const Side& one, const Side& all, int rank) {
  if (one.type != all.type || one.counts[0] == 0 || one.counts[0] != all.counts[rank]) return false;
  const auto size = static_cast<Address>(datatype::Data{nullptr, 1, all.type}.bytes());
  return address_of(one.pointer) ==
         address_of(all.pointer) + static_cast<Address>(all.displacement_of(rank)) * size;
}

// The number of elements that the two sides share, as far as an MPI looks.
MPI_Count aliased_count(const Call& call, const Shape& shape) {
  const Side& send = call.send;
  const Side& receive = call.receive;
  if (call.kind == Kind::scatter) return is_own_block(receive, send, shape.rank) ? receive.counts[0] : 0;
  if (call.kind == Kind::gather || call.kind == Kind::allgather)
    return is_own_block(send, receive, shape.rank) ? send.counts[0] : 0;
  if (send.pointer != receive.pointer || send.pointer == MPI_BOTTOM || send.type != receive.type ||
      send.types != receive.types || send.counts != receive.counts)
    return 0;
  if (!send.counts.varies()) return send.counts[0];
  return call.reduces() && has_no_data(call, shape) ? 0 : shape.size;
}

// The first rank of MPI_Exscan gets no result, and MPICH wants a buffer for it all the same.
int try_without_result(Call call) {
  if (datatype::try_message(call.receive.block(0), engine().job.alone()) == MPI_SUCCESS) return MPI_SUCCESS;
  TrialSide send(1);
  TrialSide receive(1);
  receive.pointer = nullptr;
  call.op = MPI_SUM;
  return run_trial(call, send, receive, false);
}

// Open MPI 4 refuses an alias only from two elements on, and compares the sizes of a rank's own blocks.
int try_buffers(const Call& call, const Shape& shape) {
  if (const MPI_Count count = aliased_count(call, shape); count > 0) {
    TrialSide both(count > 1 ? 2 : 1);
    Call on_ints = call;
    on_ints.op = MPI_SUM;
    return run_trial(on_ints, both, both, true);
  }
  if (call.kind == Kind::exscan && shape.rank == 0 && call.receive.pointer == nullptr &&
      call.receive.counts[0] > 0)
    return try_without_result(call);
  const auto own_bytes = [&](const Side& side) {
    return datatype::Data{nullptr, side.counts[shape.rank], side.type_of(shape.rank)}.bytes();
  };
  if (call.kind != Kind::alltoall || own_bytes(call.send) == own_bytes(call.receive)) return MPI_SUCCESS;
  TrialSide shorter(1);
  TrialSide longer(2);
  return run_trial(call, shorter, longer, false);
}

}  // namespace

int try_arguments(const Call& call, const Shape& shape) {
  int code = try_types(call, call.receive, shape.receive_blocks);
  if (code == MPI_SUCCESS && !(call.reduces() && shape.receive_blocks > 0))
    code = try_types(call, call.send, shape.send_blocks);
  if (code == MPI_SUCCESS && call.reduces() && shape.send_blocks + shape.receive_blocks > 0)
    code = try_op(call);
  const bool has_both = shape.send_blocks > 0 && shape.receive_blocks > 0;
  if (code == MPI_SUCCESS && has_both && !shape.inter && !call.among_neighbors())
    code = try_buffers(call, shape);
  return code;
}

}  // namespace ferry::coll
