// MPI's collectives. Each takes the host MPI's own call, to run on whichever buffers Ferry picks.
#pragma once
#include <functional>

#include "collective/call.hpp"

namespace ferry::collective {

using Native = std::function<int(const Side& send, const Side& receive, MPI_Request* request)>;

int run(const Call& call, const Native& native);
int start(const Call& call, const Native& native, MPI_Request* request);
int init(const Call& call, const Native& native, MPI_Request* request);

}  // namespace ferry::collective
