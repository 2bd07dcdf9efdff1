#pragma once
#include "collective/part.hpp"

namespace ferry::collective {

// Any collective that does not reduce, with any memory, by the fastest way that every member can take.
team::Task<> move_data(Part& part);

}  // namespace ferry::collective
