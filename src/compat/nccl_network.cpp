#include "compat/nccl_network.hpp"

#include "compat/loaded.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::compat {
namespace {

std::size_t cards_of_host_mpi = 0;

// Verbs (InfiniBand, RoCE and EFA), Slingshot and Omni-Path.
std::size_t count_open_cards() {
  return count_open("/dev/infiniband/uverbs") + count_open("/dev/cxi") + count_open("/dev/hfi1");
}

}  // namespace

void note_host_mpi_network() { cards_of_host_mpi = count_open_cards(); }

bool nccl_lacks_host_mpi_network() {
  if (cards_of_host_mpi == 0) return false;
  if (normalized(environment_variable("NCCL_NET")) == "socket") return true;
  // libfabric opens an EFA card once, for all of its users.
  const bool has_libfabric_plugin = symbol_beneath("libnccl-net", "fi_getinfo") != nullptr;
  return !has_libfabric_plugin && count_open_cards() <= cards_of_host_mpi;
}

}  // namespace ferry::compat
