// What the UCX beneath the host MPI can do with GPU memory. Ask after MPI_Init, which loads it.
#pragma once
#include <array>
#include <string_view>

namespace ferry::compat {

constexpr std::string_view ucx_library = "libucp.so";

// All zero if it is not loaded.
std::array<unsigned, 3> ucx_version();

// Whether a context that is configured like the host MPI's recognises GPU memory. Variables, ucx.conf, the
// modules and the devices all have a say in that, so this makes such a context. `prefix` is what that MPI
// puts before the names of UCX's variables, or null.
bool ucx_recognizes_gpu_memory(const char* prefix);

}  // namespace ferry::compat
