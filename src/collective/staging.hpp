#pragma once
#include "collective/widening.hpp"
#include "gpu/host_space.hpp"
#include "team/alarm.hpp"

namespace ferry::collective {

// One side of a call, with a host copy in place of its GPU buffer. Counts stay as they are, and a
// substitute type has the size of the original, so the host MPI picks the same algorithm on every
// rank whatever memory each uses.
class StagedSide {
 public:
  // A reduction's copy keeps the user's layout, which the operation expects. Others are packed.
  StagedSide(const Side& side, const std::vector<Piece>& pieces, int blocks, bool keep_layout);
  // Why a buffer cannot be reached, if one cannot. The host MPI's copy of it is there all the same.
  const std::exception_ptr& failure() const { return failure_; }

  // What to give the host MPI.
  const Side& side() const { return side_; }

  // Binds the buffers and adds their default streams to `gate`.
  void mark(gpu::StreamDependency& gate);
  // Starts a side's only download, if it can go on the default stream and so needs no gate.
  bool download_in_order(gpu::Completion& completion);
  void download(gpu::Completion& completion);
  void upload(gpu::Completion& completion);
  bool has_output() const;
  std::size_t host_bytes() const;

 private:
  struct Part {
    layout::Buffer user;
    layout::Layout staged;  // relative to `base_`
    bool read, written;
  };
  void pack_uniformly(const std::vector<Piece>& pieces, int blocks);
  void close_gaps(const std::vector<Piece>& pieces, int blocks);
  void pack_by_block(const std::vector<Piece>& pieces, int blocks);
  void allocate(std::size_t slack);
  layout::Buffer staged(const Part& part);

  Side side_;
  std::exception_ptr failure_;
  std::vector<Part> parts_;
  gpu::HostSpace space_;
  Address base_ = 0;
  std::vector<OwnedType> made_types_;
  std::vector<MPI_Datatype> types_;
  std::vector<MPI_Aint> displacements_;
  std::vector<int> int_displacements_;
};

// A call that runs in the host MPI on host copies of its GPU buffers. After an accident it raises
// an alarm, and runs all the same.
class Staging {
 public:
  Staging(const Call& call, const Shape& shape, const Usage& usage, const team::Occasion& occasion);

  // What to give the host MPI.
  const Call& call() const { return call_; }

  // Before the host MPI's call. It returns when the copies are filled.
  void fill(message::Engine::Lock& lock);
  // The same in steps, for a caller that has waited for the default streams itself, or failed to.
  void start_filling(const std::exception_ptr& failure);
  bool filled();
  // After it: one step of writing the results back. Returns true when that is complete, and throws
  // any failure, be it this rank's or another's.
  bool drain();
  // What each run copies between a GPU and the host.
  std::size_t host_bytes() const { return send_.host_bytes() + receive_.host_bytes(); }

 private:
  void begin();
  template <class Work>
  void attempt(const Work& work);

  Call call_;
  team::Occasion occasion_;
  StagedSide send_, receive_;
  std::optional<Widening> widening_;
  gpu::StreamDependency gate_;
  std::uint64_t fillings_ = 0;  // a persistent call's first comes before any start
  bool draining_ = false;
  std::exception_ptr failure_;
  std::optional<team::Alarm> alarm_;
  gpu::Completion copies_;
};

}  // namespace ferry::collective
