// A call on GPU memory at the target, from the target's side.
#pragma once
#include "rma/protocol.hpp"

namespace ferry::rma {

class Service;

// Carries out the order in `letter`, and replies whatever happens. An atomic one has a `place` in
// the service's line.
team::Task<> serve_order(Service& service, Heading heading, route::Letter letter,
                         std::optional<std::uint64_t> place);

}  // namespace ferry::rma
