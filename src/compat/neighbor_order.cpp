#include "compat/neighbor_order.hpp"

#include <numeric>

namespace ferry::compat {

// Each rank sends its blocks' numbers.
MPI_Request& NeighborOrder::learn(MPI_Comm comm, std::size_t edges, Form form) {
  MPI_Request& request = trials_.at(index_of(form));
  std::vector<int>& in = sent_as_.at(index_of(form));
  if (has_tried(form)) return request;
  in.resize(edges + 1);
  ones_.assign(in.size(), 1);
  numbers_.resize(in.size());
  std::iota(numbers_.begin(), numbers_.end(), 0);
  const int* const out = numbers_.data();
#define FERRY_EXCHANGE(name, ...)                                 \
  pass_on(form.blocking ? PMPI_Neighbor_##name(__VA_ARGS__, comm) \
                        : PMPI_Ineighbor_##name(__VA_ARGS__, comm, &request))
  if (form.counts_vary) {
    FERRY_EXCHANGE(alltoallv, out, ones_.data(), out, MPI_INT, in.data(), ones_.data(), out, MPI_INT);
  } else {
    FERRY_EXCHANGE(alltoall, out, 1, MPI_INT, in.data(), 1, MPI_INT);
  }
#undef FERRY_EXCHANGE
  return request;
}

bool NeighborOrder::knows(Form form) {
  int ended = 0;
  pass_on(PMPI_Test(&trials_.at(index_of(form)), &ended, MPI_STATUS_IGNORE));
  return ended != 0 && has_tried(form);
}

int NeighborOrder::label(int block, bool incoming, Form form) const {
  const std::vector<int>& sent_as = sent_as_.at(index_of(form));
  if (sent_as.empty()) return 0;
  return incoming ? sent_as.at(narrow<std::size_t>(block)) : block;
}

}  // namespace ferry::compat
