#include "mpi/fortran_windows.hpp"

#include <atomic>

#include "rma/creation.hpp"
#include "runtime/engine.hpp"

namespace ferry::mpi {

#ifdef MPI_ABI_VERSION
// The standard ABI has no Fortran bindings.
void redirect_fortran_window_attributes(const LoadedObject&, const std::vector<LoadedObject>&) {}
#else
namespace {

// Fortran gets each value itself, where C gets a pointer to all but the base.
void amend(MPI_Win window, int key, MPI_Aint& value) {
  void* answer = key == MPI_WIN_BASE ? pointer_to(static_cast<Address>(value)) : nullptr;
  rma::get_attribute(window, key, &answer, [] { return MPI_SUCCESS; });
  if (key == MPI_WIN_BASE) {
    value = static_cast<MPI_Aint>(address_of(answer));
  } else if (answer != nullptr) {
    value = key == MPI_WIN_SIZE ? *static_cast<MPI_Aint*>(answer) : *static_cast<int*>(answer);
  }
}

// mpi_f08 has an entry point of its own, which takes the same arguments.
template <bool F08>
class WindowAttribute {
 public:
  static void redirect(const LoadedObject& caller, const std::vector<LoadedObject>& objects) {
    const std::string name = F08 ? "mpi_win_get_attr_f08_" : "mpi_win_get_attr_";
    if (caller.definition_of(name) != nullptr || !find_binding(objects, name)) return;
    for (const Slot& slot : caller.slots_starting_with(name)) {
      if (slot.symbol == name) caller.fill(slot, reinterpret_cast<void*>(&get));
    }
  }

 private:
  static void get(const MPI_Fint* window, const MPI_Fint* key, MPI_Aint* value, void* found,
                  MPI_Fint* error) noexcept {
    binding.load()(window, key, value, found, error);
    if (running_engine.load(std::memory_order_acquire) != nullptr)
      amend(PMPI_Win_f2c(*window), *key - compat::fortran_key_offset, *value);
  }

  // It looks afresh each time, since the bindings may have been unloaded and loaded again.
  static bool find_binding(const std::vector<LoadedObject>& objects, const std::string& name) {
    for (const LoadedObject& object : objects) {
      if (void* const found = object.definition_of(name)) {
        binding = reinterpret_cast<decltype(&get)>(found);
        return true;
      }
    }
    return false;
  }

  static inline std::atomic<decltype(&get)> binding{nullptr};
};

}  // namespace

void redirect_fortran_window_attributes(const LoadedObject& caller,
                                        const std::vector<LoadedObject>& objects) {
  WindowAttribute<false>::redirect(caller, objects);
  WindowAttribute<true>::redirect(caller, objects);
}
#endif

}  // namespace ferry::mpi
