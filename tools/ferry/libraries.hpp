// Finds MPI libraries, and tells their ABIs apart. A result is empty if there is none.
#pragma once
#include <filesystem>
#include <string>

#include "detection.hpp"

namespace ferry::command {

// What the loader would load with this program or library.
Detected libraries_of(const std::filesystem::path& file);

// Both go by the name of the file, or of the one that it links to.
std::string soname_of(const std::filesystem::path& library);
std::string abi_of_library(const std::filesystem::path& library);

std::filesystem::path mpi_in(const std::filesystem::path& folder, const std::string& abi);

// The library that was installed with the launcher, which the loader may know nothing of.
std::filesystem::path mpi_beside_launcher(const std::string& abi);

// For a program that does not tell: the launcher's, the build's if that is still there, or the loader's.
std::filesystem::path find_mpi(const std::string& abi);

}  // namespace ferry::command
