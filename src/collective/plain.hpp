// The host MPI runs the whole call, on the user's communicator, with host copies for GPU buffers.
// That is right whatever the other ranks' memory is, so it needs no agreement.
#pragma once
#include "collective/usage.hpp"
#include "team/alarm.hpp"

namespace ferry::collective {

// In any timing. `why` is for the log.
int perform_plainly(const Call& call, const Shape& shape, const std::optional<Usage>& usage,
                    const team::Occasion& occasion, MPI_Request* request, const char* why);

}  // namespace ferry::collective
