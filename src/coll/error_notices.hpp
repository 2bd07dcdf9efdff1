// A rank that fails in a staged collective must still join the host MPI's, or the others would wait for ever.
// First it sends them its error notice, so that they do not take what it sends for data.
#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// With the channel.
void listen_for_error_notices();

// It ends once every member has the notice, though none need be inside Ferry.
Task<> send_error_notices(Collective& op);

// Call it once the host MPI's collective has ended. It throws if a notice has come for that, or for an
// earlier one that never looked. With none it costs a few loads, and takes no lock.
void check_error_notices(const CallId& id);

}  // namespace ferry::coll
