// Tests run on every rank, in step. They use EXPECT, never ASSERT, so that no rank leaves early.
#pragma once
#include <cuda.h>
#include <gtest/gtest.h>
#include <mpi.h>

#include <map>
#include <set>
#include <string>

#include "ferry/ferry.h"
#include "harness/array.hpp"
#include "support/settings.hpp"
#include "support/vendor.hpp"

#if MPI_VERSION >= 4
#define FERRY_PERSISTENT(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define FERRY_PERSISTENT(Name) MPIX_##Name##_init
#endif

namespace test {

// The MPI in the process, which may be another of the ABI than the one that the tests were built with.
inline bool host_mpi_begins_with(std::string_view text) {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  return std::string_view(version.data()).starts_with(text);
}
inline const bool is_intel_mpi = host_mpi_begins_with("Intel");
inline const bool is_mpich_3 = host_mpi_begins_with("MPICH Version:\t3.");
inline const bool is_open_mpi_5_0 = host_mpi_begins_with("Open MPI v5.0.");

#ifdef OPEN_MPI
constexpr bool is_open_mpi = true;
#else
constexpr bool is_open_mpi = false;
#endif

inline const MPI_Comm world = MPI_COMM_WORLD;
inline int rank = 0, ranks = 1, next = 0, previous = 0;
// With --spread, the ranks take the GPUs in turn; otherwise all use the first.
inline int gpus_in_use = 1;
inline int gpu_of(int some_rank) { return some_rank % gpus_in_use; }
inline unsigned seed_of(int some_rank, int round = 0) {
  return static_cast<unsigned>(some_rank + 16 * round);
}

inline std::size_t as_size(int number) { return static_cast<std::size_t>(number); }

// With --aware-mpi, the host MPI takes GPU memory, or on the simulator seems to.
inline bool over_aware_mpi = false;

// The program or FERRY_ASYNC_PROGRESS has asked for MPI_THREAD_MULTIPLE.
inline bool helper_calls_mpi = false;

inline std::set<std::string> flags;
inline bool has_flag(const std::string& flag) { return flags.contains(flag); }

// Collective, and unseen by Ferry.
bool on_any_rank(bool holds);

bool same_node(int a, int b);
// Whether neither takes turns on its GPU with another rank.
bool concurrent(int a, int b);
// Whether a GPU message between them that is too large for `eager` travels behind a ticket.
inline bool uses_tickets(int a, int b) {
  return (same_node(a, b) || !over_aware_mpi) && ferry::settings().helper_thread;
}

inline bool has_teams_for_nonblocking_calls() { return same_node(0, ranks - 1) || helper_calls_mpi; }

// An eager size, one for `shared` on any topology, and one for `ipc`, in bytes.
std::array<std::size_t, 3> one_size_per_route();

// Unlike EXPECT_EQ, it does not print megabytes.
testing::AssertionResult same(const Bytes& actual, const Bytes& expected);

// Sends to the next rank, and receives from the previous one.
void ring(const Array& out, const Array& in);

int count_of(const MPI_Status& status, MPI_Datatype type = MPI_BYTE);
int class_of(int error);

// The routes that a group of counters, such as "sent", has counted since construction.
class RoutesTaken {
 public:
  explicit RoutesTaken(std::string group);
  // Their names, joined by '+'.
  std::string names() const;

 private:
  std::string group_;
  std::map<std::string, long long> before_;
};

// Launches of this rank's since construction.
class Launches {
 public:
  long long count() const { return ferry_counter("kernel_launches") - before_; }

 private:
  long long before_ = ferry_counter("kernel_launches");
};

// A copy of MPI_COMM_WORLD that returns its errors.
class Lenient {
 public:
  Lenient();
  Lenient(const Lenient&) = delete;
  Lenient& operator=(const Lenient&) = delete;
  ~Lenient();
  MPI_Comm comm = MPI_COMM_NULL;
};

// A further context on this rank's GPU, which is current until it is destroyed.
class OwnContext {
 public:
  OwnContext();
  OwnContext(const OwnContext&) = delete;
  OwnContext& operator=(const OwnContext&) = delete;
  ~OwnContext();
  operator CUcontext() const { return context_; }  // NOLINT(google-explicit-constructor)

 private:
  CUcontext context_ = nullptr;
};

// Commits a type, and frees it.
class Type {
 public:
  explicit Type(MPI_Datatype type) : type_(type) { MPI_Type_commit(&type_); }
  Type(const Type&) = delete;
  Type& operator=(const Type&) = delete;
  ~Type() { MPI_Type_free(&type_); }
  operator MPI_Datatype() const { return type_; }  // NOLINT(google-explicit-constructor)

 private:
  MPI_Datatype type_;
};

Type vector_type(int count, int length, int stride, MPI_Datatype element);

// As MPI names the memory of the GPUs that Ferry serves.
inline std::string device_kind() { return std::string(ferry::vendor().platform) + ":device"; }

}  // namespace test
