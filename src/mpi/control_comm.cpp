#include "mpi/control_comm.hpp"

#include <fmt/format.h>

#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "compat/first_comm.hpp"
#include "runtime/group.hpp"
#include "support/log.hpp"
#include "support/process.hpp"
#include "support/tuning.hpp"

namespace ferry::mpi {
namespace {

// The host MPI's call blocks, so this takes a thread. It says nothing once it has been stopped.
std::jthread warn_after(std::chrono::seconds patience) {
  const auto wait_and_warn = [patience](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    if (std::condition_variable_any().wait_for(lock, stop, patience, [&] { return stop.stop_requested(); }))
      return;
    say(fmt::format(
        "MPI_Init has waited {} s for other ranks, which probably run without Ferry; start every rank "
        "with `ferry run`. If they all have it, check the network between the nodes",
        patience.count()));
  };
  try {
    const SignalsBlocked blocked;
    return std::jthread(wait_and_warn);
  } catch (const std::system_error&) {
    return {};  // start-up itself needs no thread
  }
}

}  // namespace

MPI_Comm make_control_comm() {
  int ranks = 0;
  PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::jthread warning = ranks > 1 ? warn_after(tuning::start_up_patience(ranks)) : std::jthread();
  return compat::first_private_comm(OwnedGroup(MPI_COMM_WORLD).get());
}

}  // namespace ferry::mpi
