// Finds out which MPI mpi4py will use, without loading it.
#pragma once
#include <filesystem>
#include <string>
#include <vector>

#include "detection.hpp"

namespace ferry::command {

// Lines of "KIND VALUE", which python/ferry/_survey.py describes.
using Survey = std::vector<std::string>;

Survey survey_of(const std::filesystem::path& python);
Detected mpi4py_libraries(const Survey& survey);

}  // namespace ferry::command
