#include "compat/loaded.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "support/loaded_object.hpp"

namespace ferry::compat {
namespace {

// Empty if it is not loaded.
std::string path_of(std::string_view library) {
  for (const LoadedObject& object : LoadedObject::all()) {
    if (object.path().find(library) != std::string::npos) return object.path();
  }
  return {};
}

void* symbol_at_path(const std::string& path, const char* name) {
  void* const library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : dlsym(library, name);
}

}  // namespace

bool is_loaded(std::string_view library) { return !path_of(library).empty(); }

void* symbol_beneath(std::string_view library, const char* name) {
  return symbol_at_path(path_of(library), name);
}

std::string host_mpi_library() {
  Dl_info found{};
  return dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &found) == 0 ? "" : found.dli_fname;
}

void* symbol_in_host_mpi(const char* name) { return symbol_at_path(host_mpi_library(), name); }

std::size_t count_open(std::string_view device) {
  namespace fs = std::filesystem;
  std::size_t count = 0;
  std::error_code unreadable;
  for (fs::directory_iterator each("/proc/self/fd", unreadable), end; each != end;
       each.increment(unreadable)) {
    if (fs::read_symlink(each->path(), unreadable).native().find(device) != std::string::npos) ++count;
  }
  return count;
}

}  // namespace ferry::compat
