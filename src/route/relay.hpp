// Methods that move a payload chunk by chunk through a medium, both copies overlapping.
#pragma once
#include "route/transfer.hpp"

namespace ferry::route {

std::unique_ptr<Leg> relay(Links& links, Transfer& transfer);

}  // namespace ferry::route
