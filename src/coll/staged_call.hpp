// A call that the host MPI runs whole, on the user's communicator, with host copies for GPU buffers. That is
// right whatever the other ranks' memory is.
#pragma once
#include "coll/collective.hpp"
#include "coll/widening.hpp"
#include "staging/short_copy.hpp"
#include "staging/staged_buffer.hpp"

namespace ferry::coll {

// One side of the call. Counts stay as they are, and a substitute type has the size of the original, so the
// host MPI picks the same algorithm on every rank whatever memory each uses.
class StagedSide {
 public:
  // Points `side` at the copy, if it needs one. A reduction's keeps the user's layout, which the operation
  // expects. Others are packed.
  void substitute(Collective& op, Side& side, const Pieces& pieces, int blocks);

  staging::StagedBuffer buffer;

 private:
  // What stands for one element of the user's type.
  struct Element {
    MPI_Datatype type;
    datatype::Analysis analysis;
  };
  Element element_for(MPI_Datatype type);
  std::vector<layout::Layout> pack_uniformly(Side& side, const std::vector<Piece>& pieces, int blocks);
  std::vector<layout::Layout> pack_by_block(Side& side, const std::vector<Piece>& pieces, int blocks);
  void close_gaps(Side& side, const std::vector<Piece>& pieces, int blocks);

  bool is_sent_ = false;
  std::vector<OwnedType> made_types_;
  std::vector<MPI_Datatype> types_;
  std::vector<MPI_Aint> displacements_;
  std::vector<int> int_displacements_;
};

// Whether a call that returns before its end needs a UserCodePending.
bool runs_user_code(const Call& call, const Shape& shape);

class StagedCall {
 public:
  // Fills the copies, and in its turn makes the host MPI's call, even after a failure.
  Task<> launch(Collective& op, Sequencer::Turn& turn);
  // Whether the host MPI would not take it.
  bool refused() const { return refused_; }
  // Waits for that call, and writes its results back. It does nothing if there was none.
  Task<> finish(Collective& op);

  // From then on, `launch` starts the host MPI's persistent request.
  void make_persistent(Collective& op);

 private:
  void substitute_buffers(Collective& op);
  Task<> fill(Collective& op);
  void anticipate_upload(Collective& op);

  std::optional<Call> call_;
  StagedSide send_, receive_;
  std::optional<Widening> widening_;
  std::exception_ptr unusable_;  // why there are no proper copies
  PersistentRequest persistent_;
  std::optional<staging::ShortCopy> upload_;  // of one start
  std::optional<UserCodePending> user_code_;
  MPI_Request request_ = MPI_REQUEST_NULL;
  bool refused_ = false;
};

}  // namespace ferry::coll
