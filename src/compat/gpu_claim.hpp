// What the host MPI says of GPU memory, and whether the transport that it has chosen bears that out. Ask
// after MPI_Init.
#pragma once
#include <optional>
#include <string>
#include <string_view>

namespace ferry::compat {

// Nothing if it has no way to say.
std::optional<bool> host_mpi_claims_gpu_support();

struct Obstacle {
  std::string state, remedy;
};

// Nothing if that claim can be relied on. `version` is the text of MPI_Get_library_version.
std::optional<Obstacle> obstacle_to_claim(std::string_view version);

// Whether GDRCopy is at work. Its library is loaded even where its driver is missing.
bool gdrcopy_is_in_use();

}  // namespace ferry::compat
