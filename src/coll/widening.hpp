// The host MPI reduces 16-bit floats as floats.
#pragma once
#include <span>

#include "coll/usage.hpp"
#include "gpu/kernels/reduce_job.hpp"
#include "runtime/operation_context.hpp"
#include "staging/pool.hpp"

namespace ferry::coll {

// Which of the two a call reduces with one of their four operations, if it does.
std::optional<gpu::Number> half_reduced(const Call& call);

void widen_halves(gpu::Number number, Address halves, std::span<float> floats);
// The halves may take the floats' place.
void narrow_to_halves(gpu::Number number, std::span<const float> floats, Address halves);

// Float copies of a whole call's host buffers.
class Widening {
 public:
  // Points `call` at the copies.
  Widening(OperationContext& op, Call& call, const Usage& usage);
  void widen();
  void narrow();

 private:
  struct Copy {
    Copy(OperationContext& op, Side& side, const std::vector<Piece>& pieces);
    Address halves;
    std::size_t read = 0, written = 0;
    staging::Block floats;
    std::span<float> first(std::size_t count) const {
      return {reinterpret_cast<float*>(pointer_to(floats.start())), count};
    }
  };
  gpu::Number number_;
  Copy send_, receive_;
};

}  // namespace ferry::coll
