#include "mpi/redirect.hpp"

#include <algorithm>
#include <array>

#include "mpi/fortran_windows.hpp"
#include "support/loaded_object.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace ferry::mpi {
namespace {

// The host MPI's own plug-ins call PMPI names too, but offer no MPI call in C or Fortran.
bool is_layer_above(const LoadedObject& object, const std::vector<Slot>& imports) {
  const auto offers = [&](const Slot& slot) {
    const std::string name = slot.symbol.substr(1);
    const std::string fortran = normalized(name);
    return std::ranges::any_of(
        std::array{name, fortran + "_", fortran + "_f08_"},
        [&](const std::string& each) { return object.definition_of(each) != nullptr; });
  };
  return !imports.empty() && object.definition_of("PMPI_Init") == nullptr &&
         std::ranges::any_of(imports, offers);
}

[[gnu::constructor]] void redirect_on_loading() { redirect_layers_above(); }

}  // namespace

void redirect_layers_above() noexcept {
  try {
    const std::vector<LoadedObject> objects = LoadedObject::all();
    const auto ferry = std::ranges::find_if(objects, [](const LoadedObject& object) {
      return object.holds(reinterpret_cast<void*>(&is_layer_above));
    });
    for (const LoadedObject& object : objects) {
      const std::vector<Slot> imports = object.slots_starting_with("PMPI");
      if (&object == &*ferry || !is_layer_above(object, imports)) continue;
      for (const Slot& slot : imports) {
        if (void* const own = ferry->definition_of(slot.symbol.substr(1))) object.fill(slot, own);
      }
    }
    redirect_fortran_window_attributes(objects);
  } catch (const std::exception& error) {
    say(std::string(error.what()) + "; GPU buffers will not work through it");
  }
}

}  // namespace ferry::mpi
