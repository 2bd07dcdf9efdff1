// Ferry's own files, which are found relative to the command.
#pragma once
#include <filesystem>
#include <string>

namespace ferry::command {

std::filesystem::path library_folder();
std::filesystem::path library_for(const std::string& abi);
std::filesystem::path tool_for(const std::string& name, const std::string& abi);

// Throws if there is no library for the ABI that `user` needs.
void require_library(const std::string& abi, const std::string& user);

// MPICH's ABI goes by several sonames. If `mpi` has another than the one that a program asks for, this is
// an empty library with that name. Loaded too, it satisfies the loader, and the symbols come from `mpi`.
// Empty if none is needed.
std::filesystem::path alias_for(const std::string& soname, const std::filesystem::path& mpi);

// The same for a program of release 0.1, which asks for Ferry by a name without a version, and could get a
// second one.
std::filesystem::path unversioned_alias_for(const std::string& abi);

}  // namespace ferry::command
