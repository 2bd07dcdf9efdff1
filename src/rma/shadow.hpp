#pragma once
#include <vector>

#include "datatype/data.hpp"
#include "message/engine.hpp"

namespace ferry::rma {

// A window's GPU memory where the ranks cannot cooperate. The host MPI's window is a host copy, and
// the two are MPI's private and public copies in its separate memory model.
class Shadow {
 public:
  // `exposed` is the host MPI's memory, or null for some of the shadow's own, which starts as a copy.
  Shadow(message::Engine::Lock& lock, layout::Buffer memory, std::byte* exposed);

  std::byte* exposed() const { return exposed_; }
  // Gives each copy the bytes that have changed in the other. Peers may be writing meanwhile.
  void reconcile(message::Engine::Lock& lock) { reconcile(lock, 0, agreed_.size()); }
  // Points a call's result at the public copy, if it lies in the window. Uploaded after a fence, it
  // would reach that copy too late for the peers.
  void divert(message::Engine::Lock& lock, datatype::Data& result);
  bool takes_results() const { return takes_results_; }

 private:
  void reconcile(message::Engine::Lock& lock, std::size_t first, std::size_t end);

  layout::Buffer memory_;
  std::vector<std::byte> agreed_, own_;
  std::byte* exposed_;
  bool takes_results_ = false;
};

}  // namespace ferry::rma
