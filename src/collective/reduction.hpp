#pragma once
#include "collective/part.hpp"

namespace ferry::collective {

// Any reduction, with any memory, by the fastest way that every member can take.
team::Task<> reduce_data(Part& part);

}  // namespace ferry::collective
