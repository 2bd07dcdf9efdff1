cmake_minimum_required(VERSION 3.22)
project(Consumer LANGUAGES C)

find_package(MPI REQUIRED)
find_package(Ferry 0.1 REQUIRED)
if(NOT EXISTS "${Ferry_FORTRAN_SOURCE}")
  message(FATAL_ERROR "The Fortran module's source is not at '${Ferry_FORTRAN_SOURCE}'.")
endif()
add_executable(job job.c)
# The MPI comes first on purpose: Ferry must win in either order.
target_link_libraries(job PRIVATE MPI::MPI_C Ferry::ferry ${CMAKE_DL_LIBS})
