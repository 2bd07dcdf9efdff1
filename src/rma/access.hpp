// A one-sided call's arguments, in one form for all of them.
#pragma once
#include "datatype/data.hpp"
#include "support/profile.hpp"

namespace ferry::rma {

// `fetch` is MPI_Get_accumulate or MPI_Fetch_and_op, and `swap` is MPI_Compare_and_swap.
enum class Verb : std::uint8_t { put, get, accumulate, fetch, swap };

struct Access {
  const char* name;
  Verb verb;
  // What is sent, what it is compared with, and where what comes back goes. Empty if the call lacks one.
  datatype::Data origin{}, compare{}, result{};
  datatype::Data target{};  // its pointer is unused
  int rank;
  MPI_Aint displacement;
  MPI_Op op = MPI_REPLACE;
  MPI_Win window;
  bool has_request = false;
  int (*host_call)(const Access& access, MPI_Request* request);

  bool is_atomic() const { return verb >= Verb::accumulate; }
  bool reads_origin() const { return verb != Verb::get && (verb != Verb::fetch || op != MPI_NO_OP); }
  bool has_result() const { return verb == Verb::get || verb >= Verb::fetch; }
  bool touches_gpu() const { return origin.touches_gpu() || compare.touches_gpu() || result.touches_gpu(); }
  std::size_t bytes() const { return (reads_origin() ? origin : target).bytes(); }
};

int perform(Access access, MPI_Request* request);

// Counts and logs a call that is over.
void report(const char* call, int rank, const Entry& entry);

}  // namespace ferry::rma
