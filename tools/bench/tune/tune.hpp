// `ferry tune`: finds the settings that suit this job's machine, and writes them to a file.
#pragma once
#include <string>
#include <variant>

#include "core/mpi.hpp"

namespace ferry::tune {

struct Request {
  std::string file = "ferry.conf";
  std::size_t most_bytes = std::size_t{16} << 20U;
  double seconds = 100;
};

// The request, or else the exit status, after help or a complaint from the launcher's first process.
std::variant<Request, int> parse_request(int count, char** words);

// Collective. It returns the exit status.
int tune(const Request& request, bench::Mpi& plain, bench::Mpi& bare);

}  // namespace ferry::tune
