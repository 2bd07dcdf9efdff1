// The info keys by which, since MPI 4.1, a program asks about kinds of memory and asserts them.
//
// Ferry gives the host MPI buffers of its own, so no assertion is true there. Ferry withholds each,
// and reports it back itself. On a communicator, one that names only host memory saves asking the driver,
// even with an older MPI.
#pragma once
#include <optional>
#include <string>

#include "mpi/info.hpp"

namespace ferry::mpi {

// The value of mpi_assert_memory_alloc_kinds in an info object, if it has one.
class Assertion {
 public:
  Assertion() = default;
  explicit Assertion(MPI_Info info);
  explicit operator bool() const { return kinds_.has_value(); }
  static void remove_from(MPI_Info info);

  // Without a value, these two leave the earlier one in force.
  void keep_for_comm(MPI_Comm comm) const;
  void keep_for_window(MPI_Win window) const;
  // A new object may have the handle of an old one, whose value then goes.
  void keep_for_file(MPI_File file, bool is_new) const;
  void keep_for_session(MPI_Session session) const;

 private:
  std::optional<std::string> kinds_;
};

// Returns `call(assertion)`. Meanwhile `info` names a copy without the assertion.
template <class Call>
int withholding(MPI_Info& info, const Call& call) {
  const Assertion assertion(info);
  if (!assertion) return call(assertion);
  const Info copy(info);
  Assertion::remove_from(copy.get());
  MPI_Info users = std::exchange(info, copy.get());
  const int code = call(assertion);
  info = users;
  return code;
}

// These run a call of the host MPI's that makes an object or sets its hints, and return its error
// code. `native` must read `info` by reference.

template <class Native, class Keep, class Handle, class... More>
int with_info(MPI_Info& info, const Native& native, Keep keep, const Handle* object, More... more) {
  return withholding(info, [&](const Assertion& assertion) {
    const int code = native();
    if (code == MPI_SUCCESS) (assertion.*keep)(*object, more...);
    return code;
  });
}

int with_comm_info(MPI_Info& info, const MPI_Comm* comm, const auto& native) {
  return with_info(info, native, &Assertion::keep_for_comm, comm);
}

int with_window_info(MPI_Info& info, const MPI_Win* window, const auto& native) {
  return with_info(info, native, &Assertion::keep_for_window, window);
}

int with_file_info(MPI_Info& info, const MPI_File* file, const auto& native, bool is_new = false) {
  return with_info(info, native, &Assertion::keep_for_file, file, is_new);
}

}  // namespace ferry::mpi
