// Which of a call's buffers this rank reads and writes. The rest must not be touched.
#pragma once
#include <vector>

#include "collective/call.hpp"

namespace ferry::collective {

struct Piece {
  datatype::Data data;
  int block = 0;
  MPI_Count displacement = 0;  // as the call counts it: in elements, or for a w call in bytes
  bool read = false;
  bool written = false;
};

struct Usage {
  std::vector<Piece> send, receive;
  int send_blocks = 0, receive_blocks = 0;
  bool alone = false;  // the call only moves data, within a group of one

  bool touches_gpu() const;
};

// Empty for arguments that the host MPI will refuse.
Usage usage_of(const Call& call);

// False only if the call is sure to have no GPU buffer. It is much quicker than `usage_of`.
bool may_touch_gpu(const Call& call);

}  // namespace ferry::collective
