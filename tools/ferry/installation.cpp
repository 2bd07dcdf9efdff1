#include "installation.hpp"

#include <stdexcept>

#include "libraries.hpp"

namespace ferry::command {

namespace fs = std::filesystem;

fs::path library_folder() { return fs::canonical("/proc/self/exe").parent_path().parent_path() / "lib"; }

fs::path library_for(const std::string& abi) { return library_folder() / ("libferry-" + abi + ".so"); }

fs::path tool_for(const std::string& name, const std::string& abi) {
  return library_folder() / "ferry" / (name + "-" + abi);
}

void require_library(const std::string& abi, const std::string& user) {
  if (exists(library_for(abi))) return;
  throw std::runtime_error(user + " uses " + abi + ", but " + library_for(abi).string() +
                           " is missing; install that MPI's development files and build Ferry again");
}

fs::path alias_for(const std::string& soname, const fs::path& mpi) {
  if (abi_of_library(mpi) != "mpich" || soname_of(mpi) == soname) return {};
  const fs::path alias = library_folder() / "ferry-aliases" / soname;
  return is_regular_file(alias) ? alias : "";
}

fs::path unversioned_alias_for(const std::string& abi) {
  return library_folder() / "ferry-aliases" / library_for(abi).filename();
}

}  // namespace ferry::command
