#include "libraries.hpp"

#include <unistd.h>

#include <array>
#include <sstream>

#include "launcher.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace ferry::command {
namespace {

namespace fs = std::filesystem;

constexpr std::array sonames{"libmpi.so.12", "libmpi.so.40",    "libmpich.so.12",
                             "libmpi.so.0",  "libmpi_abi.so.1", "libmpi_abi.so.0"};

// Cray's MPICH has a library for each compiler, such as libmpi_gnu_123.so.12 and libmpi_cray.so.12.
std::string abi_of(const std::string& soname) {
  if (soname == "libmpi.so.40") return "openmpi";
  if (soname.starts_with("libmpi_abi.so")) return "standard";
  if (soname == "libmpi.so.0") return "mpich";  // MVAPICH 4
  const auto has = [&](const char* part) { return soname.find(part) != std::string::npos; };
  const bool is_binding = has("fort") || has("cxx") || has("ilp64") || has("gtl");
  return soname.starts_with("libmpi") && soname.ends_with(".so.12") && !is_binding ? "mpich" : "";
}

struct Listed {
  std::string soname, path;
};

// One of the loader's lines: "\tSONAME => PATH (ADDRESS)", or "\tPATH (ADDRESS)" for what is preloaded.
Listed read_line(const std::string& line) {
  const auto start = line.find_first_not_of(" \t");
  const auto arrow = line.find(" => ");
  const auto address = line.rfind(" (0x");
  if (arrow != std::string::npos) {
    return {line.substr(start, arrow - start),
            address == std::string::npos ? "" : line.substr(arrow + 4, address - arrow - 4)};
  }
  if (address == std::string::npos || address < start) return {};
  const std::string path = line.substr(start, address - start);
  return {soname_of(path), path};
}

Detected read_listing(const std::string& listing) {
  Detected detected;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    const auto [soname, path] = read_line(line);
    if (soname.starts_with("libasan.") || soname.starts_with("libtsan.")) detected.sanitizer = path;
    if (soname.starts_with("libamdhip64.")) detected.links_hip = true;
    if (soname.starts_with("libferry-") && soname.ends_with(".so")) detected.links_unversioned_ferry = true;
    if (detected.abi.empty() && !abi_of(soname).empty()) {
      detected.abi = abi_of(soname);
      detected.mpi = path;
    }
    // A preloaded MPI is listed ahead of the one that the program asks for.
    if (!detected.abi.empty() && abi_of(soname) == detected.abi) detected.soname = soname;
  }
  return detected;
}

bool is_readable(const fs::path& file) { return access(file.c_str(), R_OK) == 0; }

fs::path mpi_on_search_path(const std::string& abi) {
  for (const char* soname : sonames) {
    if (abi_of(soname) != abi) continue;
    // Asked to trace, the loader says what it would load, and runs nothing.
    const Detected found =
        read_listing(output_of({"env", "LD_TRACE_LOADED_OBJECTS=1", std::string("LD_PRELOAD=") + soname,
                                fs::read_symlink("/proc/self/exe")}));
    if (!found.mpi.empty()) return found.mpi;
  }
  // Cray's modules keep their folders in a variable of their own.
  for (const char* variable : {"LD_LIBRARY_PATH", "CRAY_LD_LIBRARY_PATH"}) {
    for (const std::string& folder : split(environment_variable(variable), ':')) {
      if (fs::path library = mpi_in(folder, abi); !library.empty()) return fs::absolute(library);
    }
  }
  return {};
}

}  // namespace

Detected libraries_of(const fs::path& file) {
  return read_listing(output_of({"ldd", "--", fs::absolute(file)}));
}

std::string soname_of(const fs::path& library) {
  std::error_code missing;
  for (const fs::path& file : {fs::canonical(library, missing), library}) {
    const std::string name = file.filename();
    const auto version = name.find(".so.");
    if (version == std::string::npos) continue;
    if (std::string soname = name.substr(0, name.find('.', version + 4)); !abi_of(soname).empty())
      return soname;
  }
  return {};
}

std::string abi_of_library(const fs::path& library) { return abi_of(soname_of(library)); }

fs::path mpi_in(const fs::path& folder, const std::string& abi) {
  for (const char* soname : sonames) {
    if (abi_of(soname) == abi && is_readable(folder / soname)) return folder / soname;
  }
  std::error_code unreadable;
  for (fs::directory_iterator each(folder, unreadable), end; each != end; each.increment(unreadable)) {
    if (abi_of(each->path().filename()) == abi && is_readable(*each)) return *each;
  }
  return {};
}

fs::path mpi_beside_launcher(const std::string& abi) {
  const fs::path launcher = launcher_program();
  if (launcher.empty()) return {};
  for (const char* folder : {"lib", "lib64", "lib/release"}) {
    if (fs::path library = mpi_in(launcher.parent_path().parent_path() / folder, abi); !library.empty())
      return library;
  }
  return {};
}

fs::path find_mpi(const std::string& abi) {
  if (fs::path library = abi == "standard" ? "" : mpi_beside_launcher(abi); !library.empty()) return library;
  if (abi == "mpich" && is_readable(FERRY_MPICH_LIBRARY)) return FERRY_MPICH_LIBRARY;
  if (abi == "standard" && is_readable(FERRY_STANDARD_LIBRARY)) return FERRY_STANDARD_LIBRARY;
  return mpi_on_search_path(abi);
}

}  // namespace ferry::command
