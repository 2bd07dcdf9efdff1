#include "mpi/link_map.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "support/text.hpp"

namespace ferry::mpi {
namespace {

// Every MPI defines it, and profilers that define PMPI names have no use for it.
constexpr const char* mark_of_mpi = "PMPI_Group_rank";

// In C or in Fortran.
bool offers_call(const LoadedObject& object, const std::string& name) {
  const std::string fortran = normalized(name);
  return object.definition_of(name) != nullptr || object.definition_of(fortran + "_") != nullptr ||
         object.definition_of(fortran + "_f08_") != nullptr;
}

// A profiler that is linked in statically may export nothing, as with the linker's --wrap.
bool starts_mpi_only_by_pmpi(const LoadedObject& object, const std::vector<Slot>& imports) {
  const auto starts = [&](const Slot& slot) {
    return (slot.symbol == "PMPI_Init" || slot.symbol == "PMPI_Init_thread") &&
           object.definition_of(slot.symbol) == nullptr;
  };
  const auto starts_plainly = [](const Slot& slot) { return slot.symbol != "MPI_Initialized"; };
  return std::ranges::any_of(imports, starts) &&
         std::ranges::none_of(object.slots_starting_with("MPI_Init"), starts_plainly);
}

}  // namespace

bool is_mpi_library(const LoadedObject& object) { return object.definition_of(mark_of_mpi) != nullptr; }

void* look_up(void* handle, const char* name) {
  void* const found = dlsym(handle, name);
  if (found == nullptr) dlerror();
  return found;
}

LinkMap::LinkMap()
    : ferry_(holder_of(reinterpret_cast<void*>(&offers_call))),
      host_(holder_of(look_up(RTLD_DEFAULT, mark_of_mpi))) {
  // A program that is not position-independent gives the functions whose addresses it takes new ones.
  if (host_ != nullptr && !is_mpi_library(*host_)) host_ = definer_of(mark_of_mpi);
}

const LoadedObject* LinkMap::holder_of(const void* address) const {
  const auto found = std::ranges::find_if(objects_, [&](const auto& each) { return each.holds(address); });
  return found == objects_.end() ? nullptr : &*found;
}

const LinkMap::EntryPoints& LinkMap::entry_points() const {
  static const EntryPoints* const all = [this] {
    auto* const found = new EntryPoints;
    for (const std::string& name : ferry_->definitions_starting_with("MPI"))
      found->emplace(name, ferry_->definition_of(name));
    return found;
  }();
  return *all;
}

void* LinkMap::entry_point(std::string_view name) const {
  const auto found = entry_points().find(name);
  return found == entry_points().end() ? nullptr : found->second;
}

const LoadedObject* LinkMap::definer_of(std::string_view name, const LoadedObject* after) const {
  for (const LoadedObject& each : objects_) {
    if ((after == nullptr || &each > after) && each.definition_of(name) != nullptr) return &each;
  }
  return nullptr;
}

bool LinkMap::wraps_both_names(const LoadedObject* object, std::string_view pmpi_name) const {
  return object != nullptr && !is_mpi_library(*object) && object->definition_of(pmpi_name) != nullptr &&
         object->definition_of(pmpi_name.substr(1)) != nullptr && definer_of(pmpi_name, object) != nullptr;
}

bool LinkMap::is_layer_above(const LoadedObject& object) const {
  if (&object == ferry_ || is_mpi_library(object)) return false;
  const std::vector<Slot> imports = object.slots_starting_with("PMPI");
  const auto offers_import = [&](const Slot& slot) { return offers_call(object, slot.symbol.substr(1)); };
  if (std::ranges::any_of(imports, offers_import) || starts_mpi_only_by_pmpi(object, imports)) return true;
  const auto offers_entry = [&](const auto& entry) { return offers_call(object, entry.first); };
  return (!imports.empty() || !object.slots_starting_with("dlsym").empty()) &&
         std::ranges::any_of(entry_points(), offers_entry);
}

void* LinkMap::replacement(const LoadedObject& layer, std::string_view pmpi_name,
                           const LoadedObject* definer) const {
  // Ferry calls whoever defines only the PMPI name, so for this call the layer is beneath it.
  if (layer.definition_of(pmpi_name) != nullptr && !wraps_both_names(&layer, pmpi_name)) return nullptr;
  if (definer == nullptr && host_ != nullptr) return nullptr;  // a call that this version of the MPI lacks
  // Another profiler is next in line, and leads to Ferry in its turn.
  if (wraps_both_names(definer, pmpi_name)) return nullptr;
  return entry_point(pmpi_name.substr(1));
}

}  // namespace ferry::mpi
