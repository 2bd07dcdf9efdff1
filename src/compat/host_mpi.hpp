// The MPI that Ferry sits on, with the differences between its versions smoothed over.
#pragma once
#include <mpi.h>

#include <atomic>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "compat/quirks.hpp"
#include "compat/threads.hpp"
#include "mpi_supplement.hpp"
#include "support/numbers.hpp"

// Calls an MPI function, or its large-count form if a `HostCount` needs that. Only an MPI that has such forms
// can have given Ferry such a count.
#define FERRY_LARGE(name)                                                    \
  [](auto... arguments) {                                                    \
    return (::ferry::fits_int(arguments) && ...)                             \
               ? name(::ferry::with_counts_as<int>(arguments)...)            \
               : name##_c(::ferry::with_counts_as<MPI_Count>(arguments)...); \
  }

namespace ferry {

struct HostCount {
  MPI_Count value;
};

HostCount host_count(auto count) { return {narrow<MPI_Count>(count)}; }

inline bool fits_int(HostCount count) { return std::in_range<int>(count.value); }
bool fits_int(auto) { return true; }

template <class Count, class Argument>
auto with_counts_as(Argument argument) {
  if constexpr (std::is_same_v<Argument, HostCount>) {
    return static_cast<Count>(argument.value);
  } else {
    return argument;
  }
}

// The text of MPI_Get_library_version.
std::string host_mpi_description();

// Intel MPI 2021 matches a persistent collective by where its start comes among all of the communicator's
// collectives. So a start may not overtake a call that Ferry has yet to pass on.
bool host_mpi_matches_starts_in_order();

// Of the standard, as the MPI in the process gives it.
bool host_mpi_is_at_least(int version, int subversion);

// An error that the host MPI has already given to the user's error handler.
struct Raised {
  int code;
};

// One that no error handler has seen yet.
struct Unraised {
  int code;
};

// For calls on the user's communicators and requests.
std::exception_ptr host_error(int code);
inline void pass_on(int code) {
  if (code != MPI_SUCCESS) std::rethrow_exception(host_error(code));
}

// For calls that Ferry makes for itself.
void check_mpi(int code);

// Whether MPI_COMM_WORLD and MPI_COMM_SELF can be used. A session alone does not bring them.
bool world_is_running();

// Cleared while a process with only sessions may have met no other; see `compat::polling_needs_world`.
inline constinit std::atomic<bool> host_mpi_has_world{true};
inline bool may_poll_host_mpi() {
  return !compat::polling_needs_world || host_mpi_has_world.load(std::memory_order_relaxed);
}

// MPI_Test. Unless `may_poll_host_mpi`, it polls only for an incomplete request, as the program's wait would.
int test_if_complete(MPI_Request* request, int* done, MPI_Status* status);
inline int test_request(MPI_Request* request, int* done, MPI_Status* status) {
  return may_poll_host_mpi() ? PMPI_Test(request, done, status) : test_if_complete(request, done, status);
}

// MPI_Request_free polls too, so unless `may_poll_host_mpi` the request is left for the host MPI's end. Only
// an MPI before 4.1 lets a session end like that.
void free_own_request(MPI_Request* request);

std::size_t received_bytes(const MPI_Status& status);
void set_received_bytes(MPI_Status& status, std::size_t bytes);
MPI_Status empty_status();
// Leaves MPI_ERROR alone, as MPI's single-request calls do.
inline void copy_status(const MPI_Status& status, MPI_Status* user_status) {
  if (user_status == MPI_STATUS_IGNORE) return;
  const int error = user_status->MPI_ERROR;
  *user_status = status;
  user_status->MPI_ERROR = error;
}

// A communicator of a group's processes that returns its errors. Unlike MPI_Comm_dup, this leaves Open MPI 4
// no non-blocking collective machinery to poll for the rest of the run, which slows every small message.
MPI_Comm private_comm(MPI_Comm parent, MPI_Group group);

std::optional<std::string> info_value(MPI_Info info, const char* key);

// Open MPI 4 and 5 take a step of -1 byte to mean "one block on", and host buffers get that.
bool host_mpi_steps_back_by_one();

// Owns a persistent request.
struct PersistentRequest : Immovable {
  ~PersistentRequest() {
    if (handle != MPI_REQUEST_NULL) free_own_request(&handle);
  }
  MPI_Request handle = MPI_REQUEST_NULL;
};

// Owns a datatype that Ferry made, and commits it.
class OwnedType {
 public:
  OwnedType() = default;
  explicit OwnedType(MPI_Datatype type);
  OwnedType(OwnedType&& other) noexcept : type_(std::exchange(other.type_, MPI_DATATYPE_NULL)) {}
  OwnedType& operator=(OwnedType&& other) noexcept {
    std::swap(type_, other.type_);
    return *this;
  }
  ~OwnedType();
  MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

// One element of `bytes` contiguous bytes, however many.
OwnedType type_of_bytes(std::size_t bytes);

// A count and a type for `bytes` raw bytes, however many.
class RawBytes {
 public:
  explicit RawBytes(std::size_t bytes);
  int count() const { return count_; }
  MPI_Datatype type() const { return large_.get() == MPI_DATATYPE_NULL ? MPI_BYTE : large_.get(); }

 private:
  int count_ = 1;
  OwnedType large_;
};

}  // namespace ferry
