# What the command and the doctor both know about programs and launchers.
add_library(ferry_launch STATIC detection.cpp launcher.cpp)
target_include_directories(ferry_launch PUBLIC .)
target_link_libraries(ferry_launch PUBLIC ferry_gpu)

add_executable(ferry binding.cpp main.cpp run.cpp)
target_link_libraries(ferry PRIVATE ferry_launch CLI11::CLI11)
target_compile_definitions(ferry PRIVATE
  FERRY_MPICH_LIBRARY="${FERRY_mpich_LIBRARY}" FERRY_STANDARD_LIBRARY="${FERRY_standard_LIBRARY}")
set_target_properties(ferry PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
