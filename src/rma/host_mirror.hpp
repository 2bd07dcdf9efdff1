#pragma once
#include <vector>

#include "datatype/data.hpp"
#include "staging/chunk_pipeline.hpp"

namespace ferry::rma {

// A window's GPU memory where the ranks cannot cooperate. The host MPI's window is a host copy, and
// the two are MPI's private and public copies in its separate memory model.
class HostMirror {
 public:
  // `exposed` is the host MPI's memory, or null for some of the mirror's own, which starts as a copy.
  HostMirror(layout::Buffer memory, std::byte* exposed);

  std::byte* exposed() const { return exposed_; }
  // Gives each copy the bytes that have changed in the other. Peers may be writing meanwhile.
  void reconcile() { reconcile(0, agreed_.size()); }
  // Points a call's result at the public copy, if it lies in the window. Uploaded after a fence, it
  // would reach that copy too late for the peers.
  void divert(datatype::Data& result);
  bool takes_results() const { return takes_results_; }

 private:
  void reconcile(std::size_t first, std::size_t end);

  Task<> reconcile_chunk(OperationContext& op, std::size_t first, staging::Chunk& chunk);

  layout::Buffer memory_;
  std::vector<std::byte> agreed_, own_;
  std::byte* exposed_;
  bool takes_results_ = false;
};

}  // namespace ferry::rma
