#pragma once
#include "rma/service.hpp"

namespace ferry::rma {

// A call on GPU memory at the target, from the target's side. It answers whatever happens.
Task<> carry_out_command(Service& service, const transport::ControlMessage& message);

}  // namespace ferry::rma
