// What keeps a preloaded Ferry from a program's MPI calls.
#pragma once
#include "detection.hpp"

namespace ferry::command {

// A line for the user, or empty if nothing does. Such a program still runs, on host buffers.
std::string why_ferry_cannot_serve(const std::filesystem::path& program, const Detected& detected);

}  // namespace ferry::command
