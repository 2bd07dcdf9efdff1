#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// Any reduction, with any memory, by the fastest way that every member can take.
Task<> reduce_data(Collective& op);

}  // namespace ferry::coll
