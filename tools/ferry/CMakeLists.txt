# What the command and the doctor both know about programs and launchers.
add_library(ferry_launch STATIC detection.cpp files.cpp launcher.cpp libraries.cpp mpi4py.cpp)
target_include_directories(ferry_launch PUBLIC . PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(ferry_launch PUBLIC ferry_gpu)
if(FERRY_PORTABLE)
  set(FERRY_mpich_LIBRARY "")
  set(FERRY_standard_LIBRARY "")
endif()
target_compile_definitions(ferry_launch PRIVATE
  FERRY_MPICH_LIBRARY="${FERRY_mpich_LIBRARY}" FERRY_STANDARD_LIBRARY="${FERRY_standard_LIBRARY}")

# `ferry run` and `import ferry` ask a Python the same questions.
set(survey "${PROJECT_SOURCE_DIR}/python/ferry/_survey.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${survey}")
file(READ "${survey}" survey_text)
file(CONFIGURE OUTPUT survey.inc CONTENT "R\"python(@survey_text@)python\"\n" @ONLY)

add_executable(ferry binding.cpp every_route.cpp importing.cpp installation.cpp main.cpp obstacles.cpp run.cpp switches.cpp)
target_link_libraries(ferry PRIVATE ferry_launch CLI11::CLI11)
set_target_properties(ferry PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# Empty libraries, with the sonames of MPICH's ABI and those that Ferry had in release 0.1. See installation.hpp.
list(TRANSFORM FERRY_LIBRARY_ABIS REPLACE ".+" "libferry-\\0.so" OUTPUT_VARIABLE sonames)
if(mpich IN_LIST FERRY_LIBRARY_ABIS)
  list(APPEND sonames libmpi.so.12 libmpich.so.12 libmpi.so.0)
endif()
file(CONFIGURE OUTPUT empty.cpp CONTENT "\n")
foreach(soname IN LISTS sonames)
  add_library(alias-${soname} SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  set_target_properties(alias-${soname} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${soname}
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/ferry-aliases")
  add_dependencies(ferry alias-${soname})
endforeach()
