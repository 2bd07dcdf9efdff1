// Where Ferry stands among the process's libraries.
#pragma once
#include <map>

#include "support/loaded_object.hpp"

namespace ferry::mpi {

// The objects that are loaded now. Its functions take and return references to those.
class LinkMap : Immovable {
 public:
  using EntryPoints = std::map<std::string, void*, std::less<>>;

  LinkMap();

  // In the order of loading, which for those of the program's start is the order of lookups.
  const std::vector<LoadedObject>& objects() const { return objects_; }
  const LoadedObject* holder_of(const void* address) const;
  const LoadedObject& ferry() const { return *ferry_; }
  // The host MPI's library, or null if Ferry cannot see one yet.
  const LoadedObject* host() const { return host_; }
  // The MPI functions that Ferry defines, even after their symbols have been redefined.
  const EntryPoints& entry_points() const;
  // Null unless Ferry defines that name.
  void* entry_point(std::string_view name) const;

  // The first object that defines the name, of all or of those behind `after`. It may be null.
  const LoadedObject* definer_of(std::string_view name, const LoadedObject* after = nullptr) const;
  // Whether the object wraps the call under its PMPI name as well as its MPI name, as Darshan does.
  bool wraps_both_names(const LoadedObject* object, std::string_view pmpi_name) const;
  // Whether the object is a profiler or a language binding. The host MPI's plug-ins are neither.
  bool is_layer_above(const LoadedObject& object) const;
  // What a layer above should call for a PMPI name, which the loader finds in `definer`. Null for no change.
  void* replacement(const LoadedObject& layer, std::string_view pmpi_name, const LoadedObject* definer) const;

 private:
  std::vector<LoadedObject> objects_ = LoadedObject::all();
  const LoadedObject* ferry_;
  const LoadedObject* host_;
};

bool is_mpi_library(const LoadedObject& object);

// Like dlsym, but it leaves nothing for the program's dlerror.
void* look_up(void* handle, const char* name);

}  // namespace ferry::mpi
