#include "gpu/pinned_pool.hpp"

#include "support/log.hpp"
#include "support/settings.hpp"

namespace ferry::gpu {

PinnedPool::PinnedPool() : arena_(map(), true) {
  const std::size_t slabs = arena_.bytes() / arena_.slab_bytes();
  for (std::size_t slab = 0; slab < slabs; ++slab) {
    (slab < slabs / 2 ? waiting_ : moving_)
        .add_slab(arena_.start() + slab * arena_.slab_bytes(), arena_.slab_bytes(), slab);
  }
}

Mapping PinnedPool::map() {
  try {
    file_.emplace("ferry-pool", settings().pinned_pool);
    Mapping mapping = file_->map();
    key_ = file_->key();
    return mapping;
  } catch (const Error& error) {
    say_once("shared", std::string(error.what()) +
                           "; messages will take a slower route. Check the limits in `ulimit -a`");
    return Mapping(settings().pinned_pool);
  }
}

PinnedPool& PinnedPool::instance() {
  static auto* const pool = new PinnedPool;
  return *pool;
}

}  // namespace ferry::gpu
