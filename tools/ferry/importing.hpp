// The command's half of `import ferry`, so that it makes the same choices as `ferry run`.
#pragma once
#include "mpi4py.hpp"

namespace ferry::command {

// Prints "ferry PATH", "mpi PATH", perhaps "alias PATH", and "set NAME=VALUE" for each switch.
// Throws if there is no MPI, or no library for it.
void print_import_plan(const Survey& survey);
inline constexpr const char* import_option = "--internal-import";

}  // namespace ferry::command
