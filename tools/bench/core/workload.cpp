#include "workload.hpp"

namespace ferry::bench {

Bytes Task::slots_of(int sender, std::uint64_t seed) const {
  Bytes data;
  for (int slot = 0; slot < slots(); ++slot) append_pattern(data, bytes, seed, sender, slot);
  return data;
}

Recipe recipe_for(const Test& test) {
  switch (test.family) {
    case Family::pair: return pair_recipe();
    case Family::collective: return collective_recipe();
    case Family::one_sided: return one_sided_recipe();
    case Family::pack: return pack_recipe();
    case Family::step: return step_recipe();
    default: return halo_recipe();
  }
}

}  // namespace ferry::bench
