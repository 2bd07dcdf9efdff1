// Reduces the GPU buffers of a node's ranks with one kernel on each GPU.
#pragma once
#include "team/showing.hpp"

namespace ferry::team {

// This rank's part. Both buffers must be such that `can_show` them, each in one allocation.
struct Contribution {
  gpu::Arithmetic arithmetic;
  gpu::Fold fold;
  std::size_t element_bytes;  // from one element to the next
  std::size_t count;
  layout::Buffer input;
  // The elements that this rank receives, and where. The output may be those elements of the input.
  std::size_t first, end;
  layout::Buffer output;
};

// Every member of the team calls it, and all mates take part in `seating`. Returns false, with
// nothing written, if the buffers of any node cannot be shown.
Task<bool> reduce_on_node(Effort& effort, const Seating& seating, const Contribution& contribution);

}  // namespace ferry::team
