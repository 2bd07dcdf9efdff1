#include "mpi/other_versions.hpp"

#include <dlfcn.h>

#include "runtime/errors.hpp"

namespace ferry::mpi {
namespace {

// Only a program that was built for a newer MPI, and bound its calls as it loaded, comes here.
int call_that_host_mpi_lacks() noexcept {
  try {
    throw Error(Fault::resource, "the program was built for a newer MPI than the one that it runs on");
  } catch (...) {
    return raise("an MPI call", MPI_COMM_NULL, std::current_exception());
  }
}

// Ferry's references to Open MPI's handles are weak, so that it loads in processes that have no MPI yet.
void bind_predefined_handles(const LoadedObject& ferry) {
  for (const char* prefix : {"ompi_", "OMPI_"}) {
    for (const Slot& slot : ferry.slots_starting_with(prefix)) {
      if (slot.content() == nullptr) ferry.fill(slot, look_up(RTLD_DEFAULT, slot.symbol.c_str()));
    }
  }
}

bool is_withdrawn(const LinkMap& map, const std::string& name) {
  return map.entry_point(name) != nullptr && map.ferry().definition_of(name) == nullptr;
}

}  // namespace

void fit_to_host_mpi(const LinkMap& map) {
  static constinit std::atomic<bool> done{false};
  if (done) return;
  const LoadedObject& ferry = map.ferry();
  auto* const refusal = reinterpret_cast<void*>(&call_that_host_mpi_lacks);
  bind_predefined_handles(ferry);
  for (const Slot& slot : ferry.slots_starting_with("PMPI")) {
    if (!slot.weak || map.host()->definition_of(slot.symbol) != nullptr) continue;
    ferry.fill(slot, refusal);
    if (map.entry_point(slot.symbol.substr(1)) != nullptr) ferry.withdraw(slot.symbol.substr(1));
  }
  for (const Slot& slot : ferry.slots_starting_with("MPI")) {
    if (is_withdrawn(map, slot.symbol)) ferry.fill(slot, refusal);
  }
  done = true;
}

void clear_withdrawn_imports(const LinkMap& map, const LoadedObject& object) {
  for (const Slot& slot : object.slots_starting_with("MPI")) {
    if (slot.weak && slot.content() == map.entry_point(slot.symbol) && is_withdrawn(map, slot.symbol))
      object.fill(slot, nullptr);
  }
}

}  // namespace ferry::mpi
