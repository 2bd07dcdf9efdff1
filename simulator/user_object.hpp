// User objects, which tie the life of a program's resource to that of graphs.
#pragma once
#include <memory>

#include "entry.hpp"

namespace ferry::sim {

// The object lives while any copy of this does. Drop one only with the lock held.
using UserReferences = std::shared_ptr<void>;

// With `move`, the program gives up `count` of its own references.
UserReferences take_references(CUuserObject object, unsigned count, bool move);

}  // namespace ferry::sim
