// Calls that move no buffer of Ferry's, but in which the host MPI may wait for other ranks.
#pragma once
#include "coll/dispatch.hpp"
#include "coll/team.hpp"
#include "io/files.hpp"
#include "p2p/send_queue.hpp"
#include "rma/polled_windows.hpp"
#include "transport/error_notices.hpp"

namespace ferry::mpi {

// A collective one on `comm` comes after those that Ferry has yet to launch there.
int in_order(MPI_Comm comm, const auto& call) {
  rma::await_origins(comm);
  coll::await_launches(comm);
  return call_blocking(call);
}

int on_all_of_group(MPI_Group group, const auto& call) {
  rma::await_origins_of_group(group);
  return call_blocking(call);
}

int on_all_of_window(MPI_Win window, const auto& call) {
  rma::await_origins_of_window(window);
  return call_blocking(call);
}

int on_all_of_file(MPI_File file, const auto& call) {
  rma::await_origins_of_file(file);
  return call_blocking(call);
}

// A call that is refused on this rank does not wait for the others.
inline const coll::Call& after_origins(const coll::Call& call) {
  if (rma::any_polled_windows && !coll::will_be_refused(call)) rma::await_origins(call.comm);
  return call;
}

inline const io::Access& after_origins(const io::Access& access) {
  if (rma::any_polled_windows && !io::is_malformed(access)) rma::await_origins_of_file(access.file);
  return access;
}

// For the result of a wait or test.
inline int completed(int code) {
  if (transport::any_unchecked_call.load(std::memory_order_relaxed)) transport::report_unchecked_calls();
  return code;
}

inline int close_file(MPI_File* file) {
  if (file != nullptr) rma::await_origins_of_file(*file);
  return io::close(file);
}

int after_queued_sends(const auto& call) {
  p2p::finish_queued_sends();
  return call_blocking(call);
}

}  // namespace ferry::mpi
