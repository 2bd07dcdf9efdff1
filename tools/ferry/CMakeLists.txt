add_executable(ferry detection.cpp main.cpp run.cpp)
target_link_libraries(ferry PRIVATE ferry_gpu CLI11::CLI11)
target_compile_definitions(ferry PRIVATE
  FERRY_MPICH_LIBRARY="${FERRY_mpich_LIBRARY}" FERRY_STANDARD_LIBRARY="${FERRY_standard_LIBRARY}")
set_target_properties(ferry PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
