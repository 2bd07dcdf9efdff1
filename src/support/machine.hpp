// What a configuration file was made on. It is found without the GPU driver, which the library must not
// start.
#pragma once
#include <map>
#include <string>
#include <string_view>

namespace ferry {

// By the names cpu, gpus, network and mpi. Each value is one line without a #.
using Machine = std::map<std::string, std::string>;

// `mpi` is the text of MPI_Get_library_version.
Machine this_machine(std::string_view mpi);

}  // namespace ferry
