// A payload that the host MPI carries, chunk by chunk, so that packing, download, the transfer,
// upload and unpacking overlap.
#pragma once
#include "route/transfer.hpp"

namespace ferry::route {

// Whether one more sender may start before its ticket has been matched.
bool may_start_early(const Links& links);

std::unique_ptr<Leg> pipeline(Links& links, Transfer& transfer);

}  // namespace ferry::route
