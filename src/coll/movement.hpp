#pragma once
#include "coll/collective.hpp"

namespace ferry::coll {

// Any collective that does not reduce, with any memory, by the fastest way that every member can take.
Task<> move_data(Collective& op);

}  // namespace ferry::coll
