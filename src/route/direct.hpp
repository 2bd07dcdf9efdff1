// Methods that move a payload in one copy, from one user's buffer to the other's.
#pragma once
#include "route/transfer.hpp"

namespace ferry::route {

// Offers this end's buffer and waits for the peer to say that it is done.
std::unique_ptr<Leg> expose(Links& links, Transfer& transfer);
// Maps the peer's buffer and makes the copy, in whichever direction.
std::unique_ptr<Leg> copy_mapped(Links& links, Transfer& transfer);
// The receiving end of a message to self. It marks `send` complete too.
std::unique_ptr<Leg> copy_locally(std::shared_ptr<Transfer> send, Transfer& receive);

}  // namespace ferry::route
