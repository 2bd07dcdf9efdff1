// The calls of src/mpi/calls.txt that move data, each callable under Ferry or on the bare MPI.
#pragma once
#include <algorithm>

#include "harness/world.hpp"

// A function, by its name without "MPI_".
#define FERRY_EITHER(bare, Name, ...) ((bare) ? PMPI_##Name(__VA_ARGS__) : MPI_##Name(__VA_ARGS__))

namespace test {

enum class CallFamily { send, receive, exchange, collective, one_sided, pack, unpack, file };
enum class CallForm { blocking, nonblocking, persistent };

// A buffer, with the arrays that the v and w calls take.
struct CallSide {
  void* buffer = nullptr;
  int count = 0;
  MPI_Datatype type = MPI_INT;
  std::vector<int> counts{}, displacements{}, byte_displacements{};
  std::vector<MPI_Aint> addresses{};
  std::vector<MPI_Datatype> types{};
};

// A call with one buffer takes `out` if it only reads it. A reduction takes the count and type of `in`.
struct CallArguments {
  bool bare = false;
  CallForm form = CallForm::blocking;
  CallSide out, in, target;
  MPI_Op op = MPI_SUM;
  int root = 0, to = next, from = previous, tag = 0, packed_size = 0;
  bool writes_file = false;
  MPI_Aint displacement = 0;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Win window = MPI_WIN_NULL;
  MPI_File file = MPI_FILE_NULL;
  MPI_Status* status = nullptr;
  MPI_Request* request = nullptr;
};

struct TableCall {
  std::string name;
  std::vector<std::string> parameters;  // as the table names them
  CallFamily family;
  // Only starts a call that has a request. One that exists in just one form sets `form`.
  int (*start)(CallArguments&);

  bool has(const std::string& parameter) const { return std::ranges::count(parameters, parameter) > 0; }
};

// It fails the test if the table has a call with a buffer that is neither here nor excused.
std::vector<TableCall> read_table_calls(const std::string& path);

}  // namespace test
